# Three servers on one host:  docker compose --file deploy/compose-3.yml up --detach
# The ports are published on loopback only, because the servers take requests from anyone.

x-server: &server
  image: ${MUSTER_IMAGE:-muster}
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]

x-cluster: &cluster
  MUSTER_BOOTSTRAP_EXPECT: "3"
  MUSTER_JOIN: muster-1:7647,muster-2:7647,muster-3:7647

services:
  muster-1:
    <<: *server
    environment:
      <<: *cluster
      MUSTER_NAME: muster-1
      MUSTER_ADVERTISE_ADDR: muster-1:7647
    ports:
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}46:7646"
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}47:7647"
    volumes:
      - muster-1:/var/lib/muster

  muster-2:
    <<: *server
    environment:
      <<: *cluster
      MUSTER_NAME: muster-2
      MUSTER_ADVERTISE_ADDR: muster-2:7647
    ports:
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}56:7646"
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}57:7647"
    volumes:
      - muster-2:/var/lib/muster

  muster-3:
    <<: *server
    environment:
      <<: *cluster
      MUSTER_NAME: muster-3
      MUSTER_ADVERTISE_ADDR: muster-3:7647
    ports:
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}66:7646"
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}67:7647"
    volumes:
      - muster-3:/var/lib/muster

volumes:
  muster-1:
  muster-2:
  muster-3:
