# A module's manifest. docs/modules.md lists every key.
module: films
tools:
  runs_as: backup
accesses:
  - id: media
    path: /storage/media
    mode: read-write
resources:
  - id: config
    type: directory
  - id: app
    type: container
    image: films:1
    identity: {user: "env:PUID", group: "env:PGID"}
    env:
      UMASK: 002
    ports: ["8096:8096"]
    volumes:
      - ${dir:config}:/config
      - ${access:media}:/media
