# Five servers on one host:  docker compose --file deploy/compose-5.yml up --detach
# They use TLS and access control. docs/running.md says how to get the CA and the first token.

x-muster: &muster
  image: ${MUSTER_IMAGE:-muster}
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  cap_drop: [ALL]

x-server: &server
  <<: *muster
  restart: unless-stopped
  depends_on:
    certificates:
      condition: service_completed_successfully

x-cluster: &cluster
  MUSTER_ACL: "true"
  MUSTER_TLS_CA: /certificates/ca.pem
  MUSTER_TLS_CERT: /certificates/server.pem
  MUSTER_TLS_KEY: /certificates/server-key.pem
  MUSTER_BOOTSTRAP_EXPECT: "5"
  MUSTER_JOIN: muster-1:7647,muster-2:7647,muster-3:7647,muster-4:7647,muster-5:7647

services:
  # Makes the CA once, and renews the certificates at each `up`.
  certificates:
    <<: *muster
    command: tls init --renew --dir /var/lib/muster --host muster-1,muster-2,muster-3,muster-4,muster-5
    network_mode: none
    healthcheck:
      disable: true
    volumes:
      - certificates:/var/lib/muster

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
      - certificates:/certificates:ro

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
      - certificates:/certificates:ro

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
      - certificates:/certificates:ro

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
      - certificates:/certificates:ro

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
      - certificates:/certificates:ro

volumes:
  certificates:
  muster-1:
  muster-2:
  muster-3:
  muster-4:
  muster-5:
