fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    println!("cargo:rerun-if-changed=../proto/proto");
    let files = protox::compile(["log.proto", "snapshot.proto"], ["proto", "../proto/proto"])?;
    let schema = prost::Message::encode_to_vec(&files);
    std::fs::write(std::env::var("OUT_DIR")? + "/schema.bin", schema)?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    let builder = tonic_prost_build::configure().build_client(false).build_server(false);
    let builder = builder.extern_path(".muster.v1", "::muster_proto::v1").btree_map(".");
    Ok(builder.compile_fds_with_config(files, config)?)
}
