#!/bin/sh
# Stands in for ipmitool or virsh: a machine is on while rack/MACHINE holds its provider id.
# Other files in rack/ make it fail in the ways that real ones do.
set -eu
action=$1 machine=rack/$2

if [ -e rack/.unplugged ] || [ -e "$machine.dead" ]; then
    echo "no answer from the management port of $2" >&2
    exit 1
fi
case $action in
on)
    [ -d rack ] || mkdir -p rack
    [ ! -e "$machine.stuck" ] || { echo "the power supply of $2 has failed" >&2; exit 1; }
    printf '%s\n' "$TENON_PROVIDER_ID" "$TENON_IMAGE" "$TENON_NODE_LABELS" "$TENON_NODE_TAINTS" >"$machine"
    [ ! -e rack/.mute ] || { echo "the connection to $2 was reset" >&2; exit 1; }
    ;;
off) rm -f "$machine" ;;
status) if [ -e "$machine" ]; then echo on; else echo off; fi ;;
esac
