# For `buf build`, which records a release's descriptors. See docs/testing.md.
version: v2
modules:
  - path: proto/proto
  - path: fsm/proto
  - path: raft/proto
  - path: server/proto
