"""The settings of our programs. The chart renders them into one file, from the values of the same names."""

from typing import Literal

import msgspec

# No Binding lands later than this after it was sent. A new leader, and an agent that is stopping, wait it out.
BIND_DEADLINE_SECONDS = 5


class _Settings(msgspec.Struct, rename="camel", frozen=True, forbid_unknown_fields=True):
    pass


class SchedulerConfig(_Settings, frozen=True):
    policy: str
    address: str  # Of the webhook and the health check. The extender is on loopback whatever this says.
    extender_port: int
    health_port: int
    webhook_port: int


class AgentConfig(_Settings, frozen=True):
    driver_root: str
    toolkit_dir: str  # Empty means the usual places.


class Config(_Settings, frozen=True):
    version: Literal[1]
    namespace: str
    scheduler: SchedulerConfig
    agent: AgentConfig
