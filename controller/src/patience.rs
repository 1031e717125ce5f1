//! A Kubernetes client for programs that have no retries of their own.

use std::time::Duration;

use kube::Client;
use kube::client::retry::RetryPolicy;
use tower::retry::Retry;
use tower::{BoxError, service_fn};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const RETRIES: u32 = 8;

/// Asks again when the API server answers 429, 503 or 504. A healthy one does so under load, and for
/// a kind whose cache it has yet to fill.
///
/// `client` should have `default_retry` off. That goes on for minutes, so a caller's deadline would
/// hide the server's answer.
pub fn patient(client: Client) -> Client {
    let policy = RetryPolicy::new(FIRST_WAIT, LONGEST_WAIT, RETRIES, true).expect("the waits are in order");
    let namespace = client.default_namespace().to_owned();
    let send = service_fn(move |request| {
        let client = client.clone();
        async move { client.send(request).await.map_err(BoxError::from) }
    });
    Client::new(Retry::new(policy, send), namespace)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering};

    use http::{Response, StatusCode};
    use tokio::time::Instant;

    use super::*;

    /// The answer of a server that refuses the first requests, and how long it took.
    async fn ask(status: StatusCode, refusals: u32) -> (Result<String, u16>, Duration) {
        let asked = Arc::new(AtomicU32::new(0));
        let server = service_fn(move |_| {
            let is_refused = asked.fetch_add(1, Ordering::Relaxed) < refusals;
            let reply = Response::builder().status(if is_refused { status } else { StatusCode::OK });
            std::future::ready(reply.header("Retry-After", "1").body("answer".to_owned()))
        });
        let (client, start) = (patient(Client::new(server, "default")), Instant::now());
        let answer = client.request_text(http::Request::default()).await.map_err(|error| match error {
            kube::Error::Api(status) => status.code,
            other => panic!("{other}"),
        });
        (answer, start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_server_is_asked_again_and_a_lasting_refusal_is_reported() {
        assert_eq!(ask(StatusCode::TOO_MANY_REQUESTS, RETRIES).await.0.as_deref(), Ok("answer"));
        assert_eq!(ask(StatusCode::FORBIDDEN, 1).await, (Err(403), Duration::ZERO));
        let (answer, took) = ask(StatusCode::SERVICE_UNAVAILABLE, u32::MAX).await;
        assert_eq!(answer, Err(503));
        assert!(took < crate::doctor::DEADLINE, "{took:?}");
    }
}
