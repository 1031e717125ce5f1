//! The life of one AWS call or DNS lookup, from its faults to its journal entry.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, header};
use tokio::time::{sleep, timeout};

use super::Shared;
use crate::{
    Call, ConnectionDropped, Delivery, DnsFault, Effect, FaultId, Service,
    api::{self, Request, error::ApiError, gate, sqs},
    fault::{ConnectionFault, ReplyFault},
    kubelet,
    state::{
        State,
        journal::{Notes, Refusals},
    },
};

/// The domains whose names resolve to the fake cloud.
const DOMAINS: [&str; 4] = [".fake-aws.test", ".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];

fn is_cloud_name(host: &str) -> bool {
    DOMAINS.iter().any(|domain| host.ends_with(domain))
}

/// The host that a request was sent to, without its port.
pub(super) fn host_of<B>(request: &http::Request<B>) -> Option<String> {
    let from_header = || {
        Some(
            request
                .headers()
                .get(header::HOST)?
                .to_str()
                .ok()?
                .parse::<http::uri::Authority>()
                .ok()?
                .host()
                .into(),
        )
    };
    request.uri().host().map(String::from).or_else(from_header)
}

/// A journal entry that is being filled in.
struct Entry(Call);

impl Entry {
    /// Runs one step of the call, and notes the faults that hit it there.
    fn step<T>(&mut self, shared: &Shared, step: impl FnOnce(&mut State) -> T) -> T {
        shared.with(|state| {
            let result = step(state);
            self.0.faults.append(&mut state.faults.recent);
            result
        })
    }

    /// A client that hangs up meanwhile leaves an entry too.
    async fn delay(&mut self, shared: &Shared, delay: Duration) {
        self.0.delay_ms = delay.as_millis() as u64;
        if !delay.is_zero() {
            let abandoned = || Self(Call { delivery: Delivery::Abandoned, ..self.0.clone() });
            unless_hung_up(sleep(delay), || _ = shared.with(|state| abandoned().record(state))).await;
        }
    }

    /// Returns its sequence number.
    fn record(mut self, state: &mut State) -> u64 {
        self.0.at = state.now;
        self.0.faults.append(&mut state.faults.recent);
        state.journal.record(self.0)
    }
}

/// Waits. A client that hangs up drops the call's future, and then `hung_up` is called.
async fn unless_hung_up(wait: impl Future<Output = ()>, hung_up: impl FnOnce()) {
    struct OnDrop<F: FnOnce()>(Option<F>);
    impl<F: FnOnce()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|action| action());
        }
    }
    let mut guard = OnDrop(Some(hung_up));
    wait.await;
    guard.0.take();
}

impl Shared {
    pub async fn handle(&self, http: http::Request<Bytes>) -> Result<Response<Bytes>, ConnectionDropped> {
        let mut response = match api::route(&http) {
            Ok(request) => self.call(&request, http.body().clone()).await?,
            Err(unroutable) => self.with(|state| {
                let response = unroutable.error.to_response(unroutable.service, &state.chatter.uuid());
                let mut entry = Entry(Call::new(unroutable.service, unroutable.action, Bytes::new()));
                (entry.0.status, entry.0.error) =
                    (Some(response.status().as_u16()), Some(unroutable.error.code));
                entry.0.message = Some(unroutable.error.message);
                entry.record(state);
                response
            }),
        };
        // A pooled connection would hide the next DNS fault.
        if host_of(&http).is_some_and(|host| is_cloud_name(&host)) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    async fn call(&self, request: &Request, body: Bytes) -> Result<Response<Bytes>, ConnectionDropped> {
        let mut entry = Entry(Call::new(request.service, request.operation.name.into(), body));
        entry.0.dry_run = request.is_dry_run();
        entry.0.client_token =
            request.params().text("ClientToken").map(|token| token.chars().take(128).collect());

        let (delay, broken) = entry.step(self, |state| {
            state.journal.count(request.operation.name);
            (gate::latency(state, request), gate::connection_fault(state, request))
        });
        entry.delay(self, delay).await;
        if let Some((id, fault)) = broken {
            let hangs = fault == ConnectionFault::Hang;
            entry.0.delivery = if hangs { Delivery::Held } else { Delivery::Dropped };
            let sequence = self.with(|state| entry.record(state));
            if hangs {
                self.hold(sequence, self.fault_ends(id), Delivery::Dropped).await;
            }
            return Err(ConnectionDropped);
        }

        kubelet::adopt_for(self, request).await;
        let (admitted, patience) =
            entry.step(self, |state| (gate::admit(state, request), sqs::long_poll(state, request)));
        if let (Ok(()), Some(patience)) = (&admitted, patience) {
            // An empty reply follows a timeout.
            let _ =
                timeout(patience, self.until(|state| sqs::long_poll(state, request).is_none().then_some(())))
                    .await;
        }
        let (response, spoiled, sequence) = self.with(|state| finish(state, request, admitted, entry));
        match spoiled {
            Some((_, ReplyFault::Lose)) => return Err(ConnectionDropped),
            Some((id, ReplyFault::Hold)) => self.hold(sequence, self.fault_ends(id), Delivery::Sent).await,
            Some((_, ReplyFault::Delay(delay))) => {
                self.hold(sequence, sleep(delay.duration()), Delivery::Sent).await
            }
            Some((_, ReplyFault::Fail)) | None => {}
        }
        Ok(response)
    }

    /// Holds a reply back until `release`, and notes in the journal what became of it.
    async fn hold(&self, sequence: u64, release: impl Future<Output = ()>, then: Delivery) {
        let deliver = |delivery| self.with(|state| state.journal.deliver(sequence, delivery));
        unless_hung_up(release, || deliver(Delivery::Abandoned)).await;
        deliver(then);
    }

    async fn fault_ends(&self, id: FaultId) {
        self.until(|state| (!state.faults.in_force(id, state.now)).then_some(())).await;
    }

    /// Whether a name resolves to the cloud. No query is ever forwarded.
    pub async fn resolve(&self, host: &str) -> Result<(), DnsFault> {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let mut entry = Entry(Call::new(Service::Dns, host.clone(), Bytes::new()));
        let (delays, failure) = entry.step(self, |state| {
            let delays = state.faults.draw_all(state.now, |injected| match injected.fault.effect {
                Effect::Latency(latency)
                    if injected.fault.is_for_lookups() && injected.fault.matches.selects_host(&host) =>
                {
                    Some(injected.sample(latency))
                }
                _ => None,
            });
            let failure = state.faults.draw(state.now, |injected| match injected.fault.effect {
                Effect::Dns(failure) if injected.fault.matches.selects_host(&host) => Some(failure),
                _ => None,
            });
            (delays, failure.map(|(_, failure)| failure))
        });
        let failure = failure.or((!is_cloud_name(&host)).then_some(DnsFault::Nxdomain));
        entry.0.error = failure.map(|failure| failure.to_string());
        entry.delay(self, delays.into_iter().sum()).await;
        self.with(|state| entry.record(state));
        failure.map_or(Ok(()), Err)
    }
}

/// Carries the call out and records it, in one step, so that no one sees an effect without its entry.
fn finish(
    state: &mut State,
    request: &Request,
    admitted: Result<(), ApiError>,
    mut entry: Entry,
) -> (Response<Bytes>, Option<(FaultId, ReplyFault)>, u64) {
    let (service, request_id) = (request.service, state.chatter.uuid());
    let mut outcome = admitted.and_then(|()| api::execute(state, request, &request_id));
    let spoiled = outcome.is_ok().then(|| gate::reply_fault(state, request)).flatten();
    if let Some((_, ReplyFault::Fail)) = spoiled {
        outcome = Err(ApiError::internal(service));
    }
    let Notes { instances, refusals: Refusals { pools, message, error } } = state.journal.take_notes();
    (entry.0.instances, entry.0.refused, entry.0.message, entry.0.error) = (instances, pools, message, error);
    let response = match outcome {
        Ok(body) => api::respond(service, 200, &request_id, body),
        Err(error) => {
            let response = error.to_response(service, &request_id);
            (entry.0.error, entry.0.message) = (Some(error.code), Some(error.message));
            response
        }
    };
    entry.0.delivery = match spoiled {
        Some((_, ReplyFault::Lose)) => Delivery::Dropped,
        Some((_, ReplyFault::Hold | ReplyFault::Delay(_))) => Delivery::Held,
        Some((_, ReplyFault::Fail)) | None => Delivery::Sent,
    };
    entry.0.status = Some(response.status().as_u16()).filter(|_| entry.0.delivery != Delivery::Dropped);
    (response, spoiled, entry.record(state))
}
