fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    println!("cargo:rerun-if-changed=../proto/proto");
    let files = protox::compile(["log.proto", "snapshot.proto"], ["proto", "../proto/proto"])?;
    let builder = tonic_prost_build::configure().build_client(false).build_server(false);
    Ok(builder.extern_path(".muster.v1", "::muster_proto::v1").btree_map(".").compile_fds(files)?)
}
