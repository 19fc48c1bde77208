//! One table of callers and operations, through HTTP and gRPC, on the leader and on a follower.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use muster_client::*;
use muster_harness::Server;
use serde_json::{Value, json};

use crate::{ADMIN, cluster, guarded, one_row, token_for};

/// Besides these, the callers are `admin`, `node` (the secret of n1), `web` (a service identity),
/// `anonymous`, and `stranger`, whose secret is nobody's.
const POLICIES: [(&str, &str); 14] = [
    ("reader", "namespace default { policy = read }"),
    ("writer", "namespace default { capabilities = [submit-job] }"),
    ("registrar", "node { capabilities = [register] }"),
    ("hosts", "node { policy = write }"),
    ("accounts", "identity_prefix app- { policy = write }"),
    ("author", "module_prefix app- { policy = write }"),
    ("deployer", "module app-a { policy = write } node { policy = write }"),
    ("controller", "module app-c { capabilities = [initialize] }"),
    ("keeper", "key_prefix app { policy = write } session \"\" { policy = write }"),
    ("viewer", "key app { policy = read } session_prefix \"\" { policy = read }"),
    ("watcher", "agent { policy = read }"),
    ("auditor", "operator { policy = read }"),
    ("cron", "operator { capabilities = [snapshot-save] }"),
    ("operator", "operator { policy = write }"),
];
const TOKENS: &str = "reader writer registrar hosts accounts author deployer controller keeper viewer watcher auditor cron operator web";
/// No server has it, so a caller that may remove it removes nothing.
const NO_SERVER: &str = "0000000000000001";

type Grpc<'a> = Box<dyn Fn(Client) -> LocalBoxFuture<'a, Result<(), Error>> + 'a>;

struct Row<'a> {
    /// The gRPC method; empty if there is none.
    method: &'static str,
    grpc: Grpc<'a>,
    /// Braces mark the parts of the path that the route leaves open. It is empty if there is none.
    route: String,
    body: Value,
    /// Who may, beside `admin`.
    allowed: String,
}

/// What the writes of the table use up.
struct Stock {
    token: String,
    role: String,
    /// Of a node that no row deletes.
    session: String,
}

#[rustfmt::skip]
fn table(Stock { token, role, session }: &Stock) -> Vec<Row<'_>> {
    let (none, known) = (Value::Null, format!("{TOKENS} node anonymous"));
    let (everyone, with_policies) = (format!("{known} stranger"), format!("{TOKENS} anonymous"));
    macro_rules! rows {
        ($($method:literal $route:expr, $body:expr, $allowed:expr, |$c:ident| $grpc:expr;)*) => {
            vec![$(Row {
                method: $method, route: $route.into(), body: $body.clone(), allowed: $allowed.to_string(),
                grpc: Box::new(move |$c| async move { $grpc.await.map(drop) }.boxed_local()),
            }),*]
        };
    }
    let (services, http_only) = ("reader web node", |_: Client| std::future::ready(Ok(())));
    rows! {
        "RegisterInstances" "PUT /v1/services", one_row("web", "w", 0), "writer web", |c| c.register([Registration::new("web", "w")]);
        "RegisterInstances" "PUT /v1/services", one_row("db", "d", 0), "writer", |c| c.register([Registration::new("db", "d")]);
        "DeleteInstance" "DELETE /v1/service/{web}/{d}", none, "writer", |c| c.deregister("", "d");
        "DeleteInstance" "DELETE /v1/service/{db}/{owned}", none, "writer hosts deployer node", |c| c.deregister("", "owned");
        "DrainInstance" "PUT /v1/service/{db}/{d}/drain", json!({"Enable": false}), "writer", |c| c.end_instance_drain("", "d");
        "DrainInstance" "PUT /v1/service/{db}/{owned}/drain", json!({"Enable": false}), "writer hosts deployer", |c| c.end_instance_drain("", "owned");
        "ResolveName" "GET /v1/services?namespace=*", none, known, |c| c.read(query::Resolution::from(muster_proto::v1::ResolveNameRequest::default()));
        "ListServices" "GET /v1/services", none, services, |c| c.read(query::Services::in_namespace("default"));
        "ListServices" "GET /v1/services?namespace=*", none, known, |c| c.read(query::Services::in_namespace("*"));
        "GetService" "GET /v1/service/{db}", none, services, |c| c.read(query::Service::named("db"));
        "GetService" "GET /v1/service/{absent}?namespace=absent", none, "node", |c| c.read(query::Service::named("absent").namespace("absent"));
        "Watch" "GET /v1/service/{db}?index=1", none, services, |c| c.watch(query::Service::named("db")).next();
        "ListInstances" "GET /v1/node/{n1}/services", none, services, |c| c.read(query::Instances::in_namespace("").of_node("n1"));
        "" "GET /v1/sd/prometheus", none, services, |c| http_only(c);
        "StreamEvents" "GET /v1/event/stream?topic=Service", none, services, |c| c.events(EventFilter::in_namespace("").topic("Service").after(0)).next();

        "PutNamespace" "PUT /v1/namespace", json!({"Name": "spare"}), "", |c| c.put_namespace(NamespaceSpec::new("spare"));
        "" "PUT /v1/namespace/{spare}", none, "", |c| http_only(c);
        "DeleteNamespace" "DELETE /v1/namespace/{absent}", none, "", |c| c.delete_namespace("absent");
        "ListNamespaces" "GET /v1/namespaces", none, known, |c| c.read(query::Namespaces::all());
        "GetNamespace" "GET /v1/namespace/{default}", none, "reader writer web", |c| c.read(query::Namespace::named("default"));

        "RegisterNode" "PUT /v1/nodes", json!({"Name": "n2", "ID": "n2", "SecretID": "n2"}), "registrar hosts deployer", |c| c.register_node(NodeSpec::new("n2").id("n2").secret("n2"));
        "Heartbeat" "PUT /v1/node/{n1}/heartbeat", none, "node !admin", |c| c.heartbeat("n1", "");
        "DrainNode" "PUT /v1/node/{n1}/drain", json!({"Enable": false}), "hosts deployer", |c| c.end_drain("n1");
        "DeleteNode" "DELETE /v1/node/{n1}", none, "hosts deployer node", |c| c.delete_node("n1");
        "DeleteNode" "DELETE /v1/node/{absent}", none, "hosts deployer", |c| c.delete_node("absent");
        "ListNodes" "GET /v1/nodes", none, "hosts deployer web", |c| c.read(query::Nodes::all());
        "GetNode" "GET /v1/node/{n1}", none, "hosts deployer web node", |c| c.read(query::Node::with_id("n1"));
        "" "GET /v1/node/{n2}/allocations", none, "hosts deployer web", |c| http_only(c);

        "EnsureIdentity" "PUT /v1/identity/{app-a}", none, "accounts", |c| c.ensure_identity("app-a");
        "EnsureIdentity" "PUT /v1/identity/{app-a}", json!({"UID": 50000, "Force": true}), "", |c| c.ensure_identity(Claim::new("app-a").uid(50_000).force());
        "RetireIdentity" "DELETE /v1/identity/{other}", none, "", |c| c.retire_identity("other");
        "GetIdentity" "GET /v1/identity/{app-a}", none, "accounts node", |c| c.read(query::Identity::named("app-a"));
        "ListIdentities" "GET /v1/identities", none, "accounts node", |c| c.read(query::Identities::all());
        "ExportIdentities" "GET /v1/identities?format=group", none, "accounts node", |c| c.read(query::Accounts::in_format(AccountFormat::Group));
        "ImportIdentities" "PUT /v1/identities/import", json!("a:x:1:1:::"), "operator", |c| c.import_identities(Import::from_passwd([("f", "a:x:1:1:::")]).unwrap());
        "PutPool" "PUT /v1/pool/{p}", json!({"Ranges": [{"Low": 2000, "High": 2001}]}), "operator", |c| c.put_pool(PoolSpec::new("p").range(2000..=2001));
        "ResumePool" "PUT /v1/pool/{absent}/resume", json!({"Next": 2000}), "operator", |c| c.resume_pool("absent", 2000);
        "DeletePool" "DELETE /v1/pool/{absent}", none, "operator", |c| c.delete_pool("absent");
        "ListPools" "GET /v1/pools", none, "auditor operator node", |c| c.read(query::Pools::all());

        "Transact" "", none, "keeper", |c| c.put_key("app", "v");
        "Transact" "", none, "keeper viewer", |c| c.transact([KeyOperation::new(KeyVerb::Get, "app")]);
        "Transact" "", none, "", |c| c.delete_keys("");
        "GetKey" "", none, "keeper viewer", |c| c.read(query::Key::named("app"));
        "ListKeys" "", none, "keeper", |c| c.read(query::Keys::starting_with("app/"));
        "CreateSession" "", none, "keeper", |c| c.create_session(SessionSpec::new("s"));
        "CreateSession" "", none, "", |c| c.create_session(SessionSpec::new("s").node("n1"));
        "RenewSession" "", none, "", |c| c.renew_session(session);
        "DestroySession" "", none, "keeper", |c| c.destroy_session("absent");
        "GetSession" "", none, "keeper viewer", |c| c.read(query::Session::with_id(session));
        "ListSessions" "", none, "keeper viewer", |c| c.read(query::Sessions::all());

        "PutModule" "PUT /v1/module/{app-a}", json!({}), "author deployer", |c| c.put_module(ModuleSpec::new("app-a", "{}"));
        "DeleteModule" "DELETE /v1/module/{app-b}", none, "author", |c| c.delete_module("app-b");
        "GetModule" "GET /v1/module/{app-b}", none, "author", |c| c.read(query::Module::named("app-b"));
        "ListModules" "GET /v1/modules", none, "author deployer controller", |c| c.read(query::Modules::all());
        "AssignModule" "PUT /v1/node/{n1}/module/{app-a}", none, "deployer", |c| c.assign_module(AssignmentSpec::new("n1", "app-a"));
        "UnassignModule" "DELETE /v1/node/{n1}/module/{app-a}", none, "deployer", |c| c.unassign_module("n1", "app-a");
        "RestartModule" "PUT /v1/node/{n1}/module/{app-a}/restart", none, "deployer", |c| c.restart_module("n1", "app-a");
        "ReportModules" "PUT /v1/node/{n1}/modules/status", json!({"Reports": []}), "node !admin", |c| c.report_modules("n1", []);
        "ListAssignments" "GET /v1/assignments", none, "hosts deployer web", |c| c.read(query::Assignments::all());
        "GetDeclaration" "GET /v1/node/{n1}/declaration", none, "hosts deployer web node", |c| c.read(query::Declaration::of_node("n1"));
        "GetDeclaration" "GET /v1/node/{n2}/declaration", none, "hosts deployer web", |c| c.read(query::Declaration::of_node("n2"));
        "AnswerFolder" "PUT /v1/node/{n1}/folder", json!({"Path": "/a", "Taken": true}), "operator", |c| c.take_folder("n1", "/a");
        "ListFolders" "GET /v1/folders", none, "hosts deployer web auditor operator", |c| c.read(query::Folders::all());

        "PutInitializer" "PUT /v1/initializer/{i}", json!({"Rules": [{"Names": ["none"]}]}), "operator", |c| c.put_initializer(InitializerSpec::new("i").rule(InitializerRule::any().name("none")));
        "DeleteInitializer" "DELETE /v1/initializer/{absent}", none, "operator", |c| c.delete_initializer("absent");
        "GetInitializer" "GET /v1/initializer/{i}", none, "auditor operator", |c| c.read(query::Initializer::named("i"));
        "ListInitializers" "GET /v1/initializers", none, "auditor operator", |c| c.read(query::Initializers::all());
        "Complete" "PUT /v1/initializer/{i}/complete", json!({"Kind": "module", "ID": "app-c"}), "controller", |c| c.complete("i", &muster_proto::message!(Held { kind: ObjectKind::Module.into(), id: "app-c".into() }), None);
        "ListHeld" "GET /v1/held", none, "reader web node author deployer controller", |c| c.read(query::Held::all());
        "ExemptNode" "PUT /v1/node/{n1}/exempt", json!({"Enable": false}), "operator", |c| c.end_exemption("n1");

        "CheckHealth" "GET /v1/agent/health", none, everyone, |c| c.check_health();
        "" "GET /v1/status/leader", none, everyone, |c| http_only(c);
        "" "GET /v1/status/peers", none, everyone, |c| http_only(c);
        "" "GET /v1/regions", none, everyone, |c| http_only(c);
        "" "GET /v1/agent/self", none, "watcher", |c| http_only(c);
        "" "GET /v1/agent/members", none, "hosts deployer web", |c| http_only(c);
        "" "GET /v1/operator/autopilot/health", none, "auditor operator", |c| http_only(c);
        "" "GET /v1/operator/raft/configuration", none, "auditor operator", |c| http_only(c);
        "" "GET /v1/metrics?format=prometheus", none, "watcher auditor operator", |c| http_only(c);
        "" "GET /ui/rows?table=instances", none, services, |c| http_only(c);
        "" "GET /ui/rows?table=services", none, services, |c| http_only(c);
        "" "GET /ui/rows?table=nodes", none, "hosts deployer web", |c| http_only(c);
        "" "GET /ui/rows?table=locks", none, "keeper viewer", |c| http_only(c);
        "" "GET /ui/key?key=app", none, "keeper viewer", |c| http_only(c);
        "" "GET /ui/events", none, "reader web node hosts deployer accounts", |c| http_only(c);
        "" "GET /ui/overview", none, "reader web node hosts deployer watcher auditor operator", |c| http_only(c);
        "" "GET /v1/openapi.json", none, everyone, |c| http_only(c);
        "GetStatus" "GET /v1/status/cluster", none, "watcher auditor operator", |c| c.status();
        "RemoveServer" format!("DELETE /v1/operator/raft/peer?id={NO_SERVER}"), none, "", |c| c.remove_server(NO_SERVER);
        "TransferLeadership" format!("PUT /v1/operator/raft/transfer-leadership?id={NO_SERVER}"), none, "", |c| c.transfer_leadership(Some(NO_SERVER));
        "SaveBackup" "GET /v1/operator/snapshot", none, "cron operator", |c| c.save_backup();
        "RestoreBackup" "PUT /v1/operator/snapshot", none, "", |c| c.restore_backup("/dev/null".as_ref(), drop);

        "Bootstrap" "PUT /v1/acl/bootstrap", none, everyone, |c| c.bootstrap(None);
        "PutToken" "PUT /v1/acl/token", json!({"Type": "management"}), "", |c| c.create_token(TokenSpec::management());
        "PutToken" format!("PUT /v1/acl/token/{{{token}}}"), json!({"Type": "management"}), "", |c| c.update_token(token, TokenSpec::management());
        "DeleteToken" "DELETE /v1/acl/token/{absent}", none, "", |c| c.delete_token("absent");
        "GetToken" format!("GET /v1/acl/token/{{{token}}}"), none, "", |c| c.read(query::Token::with_accessor(token));
        "GetToken" "GET /v1/acl/token/self", none, TOKENS, |c| c.read(query::Token::own());
        "ListTokens" "GET /v1/acl/tokens", none, "", |c| c.read(query::Tokens::all());
        "PutPolicy" "PUT /v1/acl/policy/{spare}", json!({"Rules": ""}), "", |c| c.put_policy(PolicySpec::new("spare", ""));
        "DeletePolicy" "DELETE /v1/acl/policy/{absent}", none, "", |c| c.delete_policy("absent");
        "GetPolicy" "GET /v1/acl/policy/{reader}", none, "reader", |c| c.read(query::Policy::named("reader"));
        "ListPolicies" "GET /v1/acl/policies", none, with_policies, |c| c.read(query::Policies::all());
        "PutRole" "PUT /v1/acl/role", json!({"Name": "spare"}), "", |c| c.put_role(RoleSpec::new("spare"));
        "PutRole" format!("PUT /v1/acl/role/{{{role}}}"), json!({"Name": "shop"}), "", |c| c.put_role(RoleSpec::new("shop").id(role));
        "DeleteRole" "DELETE /v1/acl/role/{absent}", none, "", |c| c.delete_role("absent");
        "GetRole" format!("GET /v1/acl/role/{{{role}}}"), none, "web", |c| c.read(query::Role::with_id(role));
        "GetRole" "GET /v1/acl/role/name/{absent}", none, "", |c| c.read(query::Role::named("absent"));
        "ListRoles" "GET /v1/acl/roles", none, with_policies, |c| c.read(query::Roles::all());
        "ExplainAccess" "GET /v1/acl/explain?action=node:read", none, known, |c| c.read(query::Explanation::of("node:read", ""));
        "ExplainAccess" format!("GET /v1/acl/explain?action=node:read&accessor={token}"), none, "", |c| c.read(query::Explanation::of("node:read", "").for_token(token));
    }
}

async fn restock(admin: &Client) {
    admin.register_node(NodeSpec::new("n1").id("n1").secret("n1")).await.unwrap();
    admin.with_token("n1").register([Registration::new("db", "owned").node("n1")]).await.unwrap();
    admin.register([Registration::new("db", "d")]).await.unwrap();
}

/// An allowed call may still fail, but not for want of a right or of a working cluster.
async fn run(row: &Row<'_>, server: &Server, (caller, secret): &(&str, String), admin: &Client) {
    let names = |name: &str| row.allowed.split(' ').any(|word| word == name);
    let is_allowed = names(caller) || (*caller == "admin" && !names("!admin"));
    let (route, what) =
        (row.route.replace(['{', '}'], ""), format!("{caller}: {} on {}", row.route, server.name));
    if let Some((method, path)) = route.split_once(' ') {
        let request = server.request(method, path).token(secret);
        let reply = match &row.body {
            Value::Null => request,
            Value::String(text) => request.body(text.clone()),
            body => request.json(body.clone()),
        };
        let reply = reply.head().await;
        assert!(
            matches!((is_allowed, reply.status), (true, 200 | 400 | 404) | (false, 403)),
            "{what}: {reply:?}"
        );
        assert!(
            is_allowed || *caller == "admin" || reply.text() == "Permission denied",
            "{what}: {reply:?}"
        );
    }
    let uses_up = is_allowed && route.starts_with("DELETE");
    if uses_up {
        restock(admin).await;
    }
    if !row.method.is_empty() {
        let reason = (row.grpc)(server.client().with_token(secret).with_timeout(Duration::ZERO))
            .await
            .err()
            .map(|error| error.reason());
        let is_right = if is_allowed {
            matches!(reason, None | Some(Reason::Invalid | Reason::NotFound))
        } else {
            reason == Some(Reason::Denied)
        };
        assert!(is_right, "{what}, over gRPC: {reason:?}");
    }
    if uses_up {
        restock(admin).await;
    }
}

#[tokio::test]
async fn each_caller_may_do_just_what_the_table_says() {
    let (cluster, admin) = guarded(cluster(3)).await;
    let role = admin.put_role(RoleSpec::new("shop")).await.unwrap().id;
    let web = TokenSpec::client().role("shop").service_identity(ServiceIdentity::new("web"));
    let mut callers = vec![("web", admin.create_token(web).await.unwrap().secret)];
    callers.extend(
        [("admin", ADMIN), ("node", "n1"), ("anonymous", ""), ("stranger", "guess")]
            .map(|(name, secret)| (name, secret.into())),
    );
    for (name, rules) in POLICIES {
        callers.push((name, token_for(&admin, name, rules).await));
    }
    admin.register_node(NodeSpec::new("n3")).await.unwrap();
    let stock = Stock {
        session: admin.create_session(SessionSpec::new("s").node("n3")).await.unwrap().id,
        token: admin.create_token(TokenSpec::management()).await.unwrap().token.accessor_id,
        role,
    };
    restock(&admin).await;
    for server in [cluster.leader().await, cluster.follower().await] {
        for row in table(&stock) {
            for caller in &callers {
                run(&row, &cluster[server], caller, &admin).await;
            }
        }
    }
}

#[tokio::test]
async fn every_method_and_route_has_a_row() {
    let stock = Stock { token: "t".into(), role: "r".into(), session: "s".into() };
    let (rows, root) = (table(&stock), std::path::Path::new(env!("CARGO_MANIFEST_DIR")));
    let schema = std::fs::read_dir(root.join("proto/proto/muster/v1")).unwrap();
    let schema: String =
        schema.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let methods =
        schema.lines().filter_map(|line| line.trim().strip_prefix("rpc ")?.split('(').next());
    // The client calls this one by itself, with no token. `membership.rs` tests that.
    let methods = methods.filter(|method| *method != "WatchVoters");
    // This one carries Consul's routes, whose table is in `consul/permissions.rs`.
    let methods = methods.filter(|method| *method != "Relay");
    assert_eq!(
        methods.chain([""]).collect::<BTreeSet<_>>(),
        rows.iter().map(|row| row.method).collect()
    );

    let shape = |route: &str| {
        let parts = route.split('?').next().unwrap().split('/');
        parts
            .map(|part| if part.starts_with('{') { "_" } else { part })
            .collect::<Vec<_>>()
            .join("/")
    };
    let mut served: BTreeSet<String> =
        ["events", "key", "overview", "rows"].map(|name| format!("GET /ui/{name}")).into();
    let cluster = cluster(1).start().await;
    let description = cluster[0].get("/v1/openapi.json").send().await.json();
    for (path, operations) in description["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        served.extend(methods.map(|method| shape(&format!("{} {path}", method.to_uppercase()))));
    }
    assert_eq!(
        served,
        rows.iter().filter(|row| !row.route.is_empty()).map(|row| shape(&row.route)).collect()
    );
}
