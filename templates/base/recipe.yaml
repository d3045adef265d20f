user: user
workdir: /home/user
env:
  LANG: C.UTF-8
  # pip and npm put a user's programs in ~/.local/bin.
  PATH: /home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
packages:
  - bash
  - build-essential
  - ca-certificates
  - curl
  - git
  - iproute2
  - kmod
  - locales
  - netbase
  - nodejs
  - npm
  - passwd
  - procps
  - python-is-python3
  - python3
  - python3-dev
  - python3-pip
  - python3-venv
  - sudo
