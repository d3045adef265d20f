#!/bin/sh
set -eu

useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
chmod 0440 /etc/sudoers.d/user

# The sandbox is the virtual environment: a plain "pip install" must work.
cat >/etc/pip.conf <<'END'
[global]
break-system-packages = true
disable-pip-version-check = true
root-user-action = ignore
END

# "npm install --global" then needs no sudo.
echo 'prefix=/home/user/.local' >/home/user/.npmrc
mkdir -p /home/user/.local/bin /home/user/.local/lib
chown -R user:user /home/user

echo 'en_US.UTF-8 UTF-8' >/etc/locale.gen
locale-gen
