"""Registers a service through py-consul, and prints the passing ports of `web` at each change."""

import os
import time

import consul


def main() -> None:
    host, port = os.environ["CONSUL_HTTP_ADDR"].split(":")
    authority = os.environ.get("CONSUL_CACERT")
    client = consul.Consul(
        host=host,
        port=int(port),
        scheme="https" if authority else "http",
        verify=authority or True,
        token=os.environ.get("CONSUL_HTTP_TOKEN"),
    )
    check = consul.Check.ttl("1h")
    assert client.agent.service.register("job", service_id="job-1", port=1, check=check)
    assert client.agent.check.ttl_pass("service:job-1", notes="working")
    assert client.agent.checks()["service:job-1"]["Output"] == "working"
    assert client.agent.services()["job-1"]["Port"] == 1
    assert client.agent.service.deregister("job-1")
    assert client.catalog.register("ext", "192.0.2.1", service={"Service": "job", "Port": 2})
    assert [row["ServicePort"] for row in client.catalog.service("job")[1] if row["Node"] == "ext"]
    assert client.catalog.deregister("ext")

    index = None
    while True:
        try:
            index, entries = client.health.service("web", index=index, passing=True)
        except consul.ConsulException:
            # An election may outlast one request.
            time.sleep(0.2)
            continue
        print("ports", *(entry["Service"]["Port"] for entry in entries), flush=True)


if __name__ == "__main__":
    main()
