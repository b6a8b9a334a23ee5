//! gRPC over a Unix socket, for CRI and for containerd's own API.

use std::error::Error;
use std::path::Path;

use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use super::{Failure, REPLY_LIMIT, Reply};

/// Connects at the first call, and again after the connection breaks.
pub fn channel(socket: &Path) -> Channel {
    Endpoint::from_shared(format!("unix://{}", socket.display())).expect("any path is a Unix endpoint").connect_lazy()
}

/// For a method that has no generated client.
pub async fn client(channel: &Channel) -> Result<Grpc<Channel>, Status> {
    let mut client = Grpc::new(channel.clone()).max_decoding_message_size(REPLY_LIMIT);
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    Ok(client)
}

pub fn reply_of(status: Status) -> Reply {
    let failure = match (status.source(), status.code()) {
        (Some(cause), _) => Failure::of_transport(cause),
        (_, Code::NotFound) => return Reply::NotFound,
        (_, Code::Unimplemented) => Failure::Unsupported,
        // The first is the daemon's own limit, the second tonic's.
        (_, Code::ResourceExhausted) if status.message().contains("larger than max") => Failure::TooLarge,
        (_, Code::OutOfRange) => Failure::TooLarge,
        // tonic reports what it cannot decode as Internal, which the runtimes do not use.
        (_, Code::Internal) => Failure::Garbled,
        _ => Failure::refused(status.message()),
    };
    Reply::Failed(failure)
}
