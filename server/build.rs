fn main() -> Result<(), Box<dyn std::error::Error>> {
    let includes = ["proto", "../fsm/proto", "../proto/proto"];
    for dir in includes {
        println!("cargo:rerun-if-changed={dir}");
    }
    let builder = tonic_prost_build::configure()
        .build_transport(false)
        .extern_path(".muster.v1", "::muster_proto::v1")
        .extern_path(".muster.fsm.v1", "::muster_fsm::log");
    let for_regions = builder.clone().extern_path(".muster.forward.v1", "crate::wire::forward");
    for_regions.compile_fds(protox::compile(["region.proto"], includes)?)?;
    let builder = builder.boxed(".muster.forward.v1.ForwardedRequest.task.write");
    builder.compile_fds(protox::compile(["backup.proto", "forward.proto"], includes)?)?;
    Ok(())
}
