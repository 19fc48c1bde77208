fn main() -> Result<(), Box<dyn std::error::Error>> {
    let includes = ["proto", "../fsm/proto", "../proto/proto"];
    includes.iter().for_each(|dir| println!("cargo:rerun-if-changed={dir}"));
    let files = protox::compile(["backup.proto", "errand.proto"], includes)?;
    tonic_prost_build::configure()
        .build_client(false)
        .build_server(false)
        .extern_path(".muster.v1", "::muster_proto::v1")
        .extern_path(".muster.fsm.v1", "::muster_fsm::log")
        .compile_fds(files)?;
    Ok(())
}
