#!/bin/sh
# Runs as the only job of a real systemd, in a container whose changes are thrown away. It installs the
# package in /trial, and takes both units through their lives as the manual describes.
set -eux
export MUSTER_ADDR=127.0.0.1:7647
soon() {
    timeout 40 sh -c "until $1; do sleep 0.2; done"
}

dpkg --install /trial/*.deb
if systemctl is-active muster-server muster-agent; then exit 1; fi

# A mistake in the file is not retried.
echo 'nmae = "a"' >/etc/muster/server.toml
systemctl start muster-server
soon 'systemctl is-failed muster-server'
test "$(systemctl show --property NRestarts --value muster-server)" = 0

cat >/etc/muster/server.toml <<END
name = "a"
bootstrap_expect = 1
dns_addr = "127.0.0.1:53"
backup_dir = "/var/lib/muster-backups"
END
systemctl enable --now muster-server
muster status --check --timeout 30s
soon 'ls /var/lib/muster-backups/*.backup'

printf 'MUSTER_ADDR=%s\nMUSTER_NAME=here\nMUSTER_APPLY=true\n' "$MUSTER_ADDR" >/etc/muster/agent.env
printf '[modules]\nroots = ["/srv"]\n' >/etc/muster/agent.d/modules.toml
systemctl enable --now muster-agent
soon 'muster node show here'
printf '[[service]]\nname = "web"\naddress = "10.0.0.7"\nport = 80\n' >/etc/muster/agent.d/web.toml
systemctl reload muster-agent muster-server
soon 'dig +short @127.0.0.1 web.service.muster | grep 10.0.0.7'

# The agent's sandbox lets it make an account, and hand a directory to it.
cat >/tmp/films.yaml <<'END'
module: films
resources:
  - {id: data, type: directory, path: /srv/films}
  - {id: app, type: container, image: films, identity: {user: run}, volumes: ['${dir:data}:/data']}
END
muster module apply /tmp/films.yaml
muster module assign films here
soon 'stat --format %U /srv/films | grep mesh-films'

systemctl kill --signal KILL muster-server
soon 'systemctl show --property NRestarts --value muster-server | grep 1'
muster identity show films --timeout 30s

dpkg --remove muster
if systemctl is-active muster-server muster-agent; then exit 1; fi
test -e /var/lib/muster-server/FORMAT
echo 'the units work'
