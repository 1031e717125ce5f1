//! A DNS server for AWS's host names, over UDP and TCP.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use hickory_proto::{
    op::{Message, MessageType, OpCode, ResponseCode},
    rr::{RData, Record},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
    task::JoinSet,
    time::timeout,
};

use super::Shared;
use crate::DnsFault;

/// Beyond this many unanswered datagrams, new ones are dropped.
const MAX_PENDING: usize = 4096;
const TCP_IDLE: Duration = Duration::from_secs(120);

/// Binds one port for both transports. A free TCP port may be taken for UDP, so that case tries again.
pub(super) async fn bind(wanted: SocketAddr) -> io::Result<(UdpSocket, TcpListener, SocketAddr)> {
    let mut tries_left = if wanted.port() == 0 { 20 } else { 0 };
    loop {
        let tcp = TcpListener::bind(wanted).await?;
        let address = tcp.local_addr()?;
        match UdpSocket::bind(address).await {
            Ok(udp) => return Ok((udp, tcp, address)),
            Err(error) if tries_left == 0 => return Err(error),
            Err(_) => tries_left -= 1,
        }
    }
}

#[derive(Clone)]
pub(super) struct Server {
    pub shared: Arc<Shared>,
    pub answer: IpAddr,
}

impl Server {
    pub async fn serve_udp(self, socket: UdpSocket) {
        let (socket, mut pending, mut buffer) = (Arc::new(socket), JoinSet::new(), [0; 4096]);
        loop {
            // An error here is about an earlier datagram whose sender has gone.
            let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
            while pending.try_join_next().is_some() {}
            if pending.len() < MAX_PENDING {
                let (server, socket, query) = (self.clone(), socket.clone(), buffer[..length].to_vec());
                pending.spawn(async move { socket.send_to(&server.reply(&query).await?, client).await.ok() });
            }
        }
    }

    pub async fn serve_tcp(self, mut stream: TcpStream) {
        while let Ok(Ok(query)) = timeout(TCP_IDLE, read_frame(&mut stream)).await {
            let Some(reply) = self.reply(&query).await else { continue };
            let frame = [&(reply.len() as u16).to_be_bytes()[..], &reply].concat();
            if stream.write_all(&frame).await.is_err() {
                return;
            }
        }
    }

    /// Nothing for a timeout, or for what is not a query.
    async fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Message::from_vec(query)
            .ok()
            .filter(|query| query.metadata.message_type == MessageType::Query)?;
        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        reply.metadata.authoritative = true;
        reply.metadata.recursion_desired = query.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        let ([question], OpCode::Query) = (&query.queries[..], query.metadata.op_code) else {
            reply.metadata.response_code = ResponseCode::FormErr;
            return reply.to_vec().ok();
        };
        reply.add_query(question.clone());
        reply.metadata.response_code = match self.shared.resolve(&question.name.to_ascii()).await {
            Ok(()) => ResponseCode::NoError,
            Err(DnsFault::Timeout) => return None,
            Err(DnsFault::Nxdomain) => ResponseCode::NXDomain,
            Err(DnsFault::Servfail) => ResponseCode::ServFail,
            Err(DnsFault::Refused) => ResponseCode::Refused,
        };
        let address = RData::from(self.answer);
        if reply.metadata.response_code == ResponseCode::NoError
            && address.record_type() == question.query_type
        {
            // No time to live, so that no cache hides the next fault.
            reply.add_answer(Record::from_rdata(question.name.clone(), 0, address));
        }
        reply.to_vec().ok()
    }
}

async fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}
