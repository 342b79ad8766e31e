//! Compiles the schema of etcd's API with `protox`, so that no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/etcd");
    let files = ["keys.proto", "watches.proto", "leases.proto", "members.proto"];
    let schema = protox::compile(files, ["proto/etcd"])?;
    // The server routes calls itself, so that it can send bytes that are already encoded.
    let builder = tonic_prost_build::configure().build_server(false).build_transport(false);
    Ok(builder.bytes(".").compile_fds(schema)?)
}
