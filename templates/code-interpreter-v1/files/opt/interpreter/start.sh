#!/bin/sh
# Keeps the server running: a cell may well end every Python process.
# The user's own packages are hidden from it (-s), though not from kernels.
while :; do
  python3 -s -E /opt/interpreter/server.py
  sleep 1
done
