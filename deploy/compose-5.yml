# Five servers on one host:  docker compose --file deploy/compose-5.yml up --detach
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
  MUSTER_BOOTSTRAP_EXPECT: "5"
  MUSTER_JOIN: muster-1:7647,muster-2:7647,muster-3:7647,muster-4:7647,muster-5:7647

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

  muster-4:
    <<: *server
    environment:
      <<: *cluster
      MUSTER_NAME: muster-4
      MUSTER_ADVERTISE_ADDR: muster-4:7647
    ports:
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}76:7646"
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}77:7647"
    volumes:
      - muster-4:/var/lib/muster

  muster-5:
    <<: *server
    environment:
      <<: *cluster
      MUSTER_NAME: muster-5
      MUSTER_ADVERTISE_ADDR: muster-5:7647
    ports:
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}86:7646"
      - "127.0.0.1:${MUSTER_PORT_PREFIX:-76}87:7647"
    volumes:
      - muster-5:/var/lib/muster

volumes:
  muster-1:
  muster-2:
  muster-3:
  muster-4:
  muster-5:
