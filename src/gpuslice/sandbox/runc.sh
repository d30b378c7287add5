#!/bin/sh
# Stands between containerd and runc. The sandbox's cgroups have no controllers (see cgroups.py), and runc refuses a
# container whose limits it cannot set, so take those out of its bundle.
limit='"(cpu|memory|pids|unified)":\{[^}]*\}'
previous=
for argument in "$@"; do
    if [ "$previous" = --bundle ]; then
        sed -i -E "s/,$limit//g; s/\{$limit,?/{/" "$argument/config.json"
    fi
    previous=$argument
done
exec runc "$@"
