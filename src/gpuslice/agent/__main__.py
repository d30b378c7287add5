"""`python -m gpuslice.agent SETTINGS`, with the node's name in NODE_NAME."""

import os

from gpuslice import daemon
from gpuslice.agent.node import Agent

daemon.run(lambda config, client: Agent(config, client, os.environ["NODE_NAME"]).run())
