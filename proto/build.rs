/// The types that `muster-client` hands to its callers, who must survive a new field or variant.
const EXPOSED: &[&str] = &[
    "Assignment",
    "RegionStatus",
    "Held",
    "HeldObject",
    "Initializer",
    "InitializerRule",
    "Initializers",
    "ObjectKind",
    "OnTimeout",
    "RegisterInstancesResponse",
    "Declaration",
    "Folder",
    "FolderState",
    "HostReport",
    "Module",
    "ModuleReport",
    "ModuleState",
    "ModuleStatus",
    "RevisionResponse",
    "Explanation",
    "Policy",
    "Role",
    "RoleLink",
    "ServiceIdentity",
    "Token",
    "CheckHealthResponse",
    "Event",
    "Event.subject",
    "EventFrame",
    "EventKind",
    "NodeStatus",
    "ImportIdentitiesResponse",
    "RestoreBackupResponse",
    "AccountFormat",
    "ClusterStatus",
    "Health",
    "HealthCheck",
    "CheckStatus",
    "ConsulFields",
    "ConsulSession",
    "FailedOperation",
    "FailedOperation.Cause",
    "KeyOperation",
    "KeyValue",
    "KeyVerb",
    "Session",
    "TransactResponse",
    "Identity",
    "Instance",
    "Namespace",
    "Node",
    "Pool",
    "Range",
    "Reason",
    "Server",
    "ServiceSummary",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let names = [
        "access",
        "admission",
        "catalog",
        "cluster",
        "consul",
        "identity",
        "keys",
        "module",
        "watch",
    ];
    let files = protox::compile(names.map(|name| format!("muster/v1/{name}.proto")), ["proto"])?;
    std::fs::write(
        std::env::var("OUT_DIR")? + "/schema.bin",
        prost::Message::encode_to_vec(&files),
    )?;
    let mut builder = tonic_prost_build::configure().btree_map(".").bytes(".");
    for name in EXPOSED {
        builder = builder.type_attribute(format!("muster.v1.{name}"), "#[non_exhaustive]");
    }
    // Boxing its largest variant would change a released type.
    builder = builder
        .enum_attribute("muster.v1.WatchResponse.answer", "#[allow(clippy::large_enum_variant)]");
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    Ok(builder.compile_fds_with_config(files, config)?)
}
