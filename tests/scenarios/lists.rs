//! The parameters that narrow a list, which it applies or refuses.

use muster_client::{NodeSpec, Registration, query};

use crate::{column, steady};

#[tokio::test]
async fn nodes_are_filtered_and_instances_are_chosen_by_their_tags() {
    let cluster = steady(1).await;
    let client = cluster.client();
    client.register_node(NodeSpec::new("ready").attribute("os.name", "linux")).await.unwrap();
    let drained = client.register_node(NodeSpec::new("drained")).await.unwrap();
    client.drain_node(&drained.id, "").await.unwrap();
    for (filter, expected) in [
        ("Drain+==+true", &["drained"][..]),
        ("Attributes[%22os.name%22]+==+linux", &["ready"]),
        ("Status+==+%22down%22", &[]),
    ] {
        let nodes = cluster[0].get(&format!("/v1/nodes?filter={filter}")).send().await.json();
        assert_eq!(column(&nodes, "Name"), expected, "{filter}");
    }
    let listed = cluster.cli_ok(&["node", "list", "--filter", "Name != ready"]).await;
    assert_eq!(listed.lines().count(), 2, "{listed}");

    let row = |id: &str| id.split('-').fold(Registration::new("web", id), Registration::tag);
    client.register(["v1", "v2", "v2-http"].map(row)).await.unwrap();
    let tagged = cluster[0].get("/v1/service/web?tag=v2").send().await.json();
    assert_eq!(column(&tagged, "ID"), ["v2", "v2-http"]);
    let both = client.read(query::Service::named("web").tagged("v2").tagged("http")).await;
    assert_eq!(both.unwrap().value.instances.len(), 1);
}

#[tokio::test]
async fn a_list_refuses_what_it_does_not_apply_and_passes_what_it_does_not_know() {
    let cluster = steady(1).await;
    for list in [
        "namespaces",
        "nodes",
        "node/n/services",
        "identities",
        "pools",
        "acl/tokens",
        "acl/policies",
        "acl/roles",
        "initializers",
        "held",
        "modules",
        "assignments",
        "folders",
        "sd/prometheus",
    ] {
        let get = |query: &str| cluster[0].get(&format!("/v1/{list}?{query}")).send();
        get("per_page=1").await.assert_error(400, "invalid", "per_page: this list");
        assert_eq!(get("filter=Nothing+==+1").await.status, 400, "{list}");
        let plain = get("").await.status;
        assert_eq!(get("per_page=0&filter=&colour=blue").await.status, plain, "{list}");
    }
}
