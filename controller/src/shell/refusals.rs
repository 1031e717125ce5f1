//! Serves the latest case of each kind that the verifier refused, for `tenon plan --snapshot`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Path};
use axum::http::StatusCode;
use axum::routing::get;
use parking_lot::Mutex;
use tenon_planner::verify::Case;

#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<BTreeMap<&'static str, Arc<Case>>>>);

impl Refusals {
    pub fn save(&self, case: Case) {
        self.0.lock().insert(case.subject(), Arc::new(case));
    }

    /// A case names every pod, so only a caller inside the controller's own pod gets it, as one does
    /// through `kubectl port-forward`.
    pub fn routes(self) -> Router {
        let serve = async move |ConnectInfo(caller): ConnectInfo<SocketAddr>, Path(subject): Path<String>| {
            if !caller.ip().to_canonical().is_loopback() {
                return Err(StatusCode::FORBIDDEN);
            }
            let case = self.0.lock().get(subject.as_str()).cloned().ok_or(StatusCode::NOT_FOUND)?;
            let json = tokio::task::spawn_blocking(move || serde_json::to_vec(&*case).ok()).await;
            json.ok().flatten().ok_or(StatusCode::INTERNAL_SERVER_ERROR)
        };
        Router::new().route("/refusals/{subject}", get(serve))
    }
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_case_is_served_on_loopback_alone() {
        let refusals = Refusals::default();
        refusals.save(Case::Plan { snapshot: Default::default() });
        let ask = async |caller: &str, path: &str| {
            let caller = ConnectInfo(caller.parse::<SocketAddr>().unwrap());
            let request = http::Request::get(path).extension(caller).body(Body::empty()).unwrap();
            refusals.clone().routes().oneshot(request).await.unwrap()
        };
        assert_eq!(ask("192.0.2.1:1", "/refusals/plan").await.status(), StatusCode::FORBIDDEN);
        assert_eq!(ask("127.0.0.1:1", "/refusals/move").await.status(), StatusCode::NOT_FOUND);
        let body =
            to_bytes(ask("[::ffff:127.0.0.1]:1", "/refusals/plan").await.into_body(), usize::MAX).await;
        assert_eq!(serde_json::from_slice::<Case>(&body.unwrap()).unwrap().subject(), "plan");
    }
}
