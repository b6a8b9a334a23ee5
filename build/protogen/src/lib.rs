//! The part of `tonic-prost-build` that the build scripts of `containerd-client` and `k8s-cri` call, on protox
//! instead of `protoc`. It generates messages and clients, never servers.

use std::io;

pub use prost_build::Config;
use tonic_build::manual;

pub struct Builder;

pub fn configure() -> Builder {
    Builder
}

impl Builder {
    pub fn build_server(self, _enable: bool) -> Self {
        self
    }

    /// `k8s-cri` asks for serde derives here. Without them, a message that holds an environment cannot be serialised.
    pub fn type_attribute(self, _path: &str, _attribute: &str) -> Self {
        self
    }

    pub fn compile_protos(self, protos: &[&str], includes: &[&str]) -> io::Result<()> {
        self.compile_with_config(Config::new(), protos, includes)
    }

    pub fn compile_with_config(self, mut config: Config, protos: &[&str], includes: &[&str]) -> io::Result<()> {
        config.service_generator(Box::new(Clients));
        config.compile_fds(protox::compile(protos, includes).map_err(io::Error::other)?)
    }
}

struct Clients;

impl prost_build::ServiceGenerator for Clients {
    fn generate(&mut self, service: prost_build::Service, output: &mut String) {
        let mut client = manual::Service::builder().name(&service.name).package(&service.package);
        for method in service.methods.iter().filter(|method| is_query(method)) {
            let method = manual::Method::builder()
                .name(&method.name)
                .route_name(&method.proto_name)
                .input_type(format!("super::{}", method.input_type))
                .output_type(format!("super::{}", method.output_type))
                .codec_path("tonic_prost::ProstCodec");
            client = client.method(method.build());
        }
        output.push_str(&tonic_build::CodeGenBuilder::new().generate_client(&client.build(), "").to_string());
    }
}

/// plegwatch only asks questions: unary calls with a request and a reply of the service's own.
fn is_query(method: &prost_build::Method) -> bool {
    let is_local = |message: &str| message.chars().all(char::is_alphanumeric);
    !method.client_streaming && !method.server_streaming && is_local(&method.input_type) && is_local(&method.output_type)
}
