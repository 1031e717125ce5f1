//! The AWS provider with the real SDK, whose requests and lookups are calls into the fake cloud.

use std::sync::Arc;

use anyhow::Result;
use tenon_e2e::sim::Setup;
use tenon_provider_api::CloudProvider;
use tenon_provider_aws::{AwsProvider, Environment, Identity, Options, Route, RouteError};
use tenon_provider_fake::{DnsFault, FakeCloud};

pub fn route_into(cloud: &FakeCloud) -> Route {
    let (cloud, dns) = (cloud.clone(), cloud.clone());
    let route = Route::in_process(move |request| {
        let cloud = cloud.clone();
        async move { cloud.handle(request).await.map_err(|dropped| RouteError::Lost(dropped.to_string())) }
    });
    route.with_lookup(move |host| {
        let dns = dns.clone();
        async move {
            match dns.resolve(&host).await {
                Ok(_) => Ok(()),
                Err(DnsFault::Timeout) => std::future::pending().await,
                Err(fault) => Err(format!("failed ({fault})")),
            }
        }
    })
}

pub fn provider(setup: &Setup) -> Result<Arc<dyn CloudProvider>> {
    let world = setup.cloud.world();
    let identity = if setup.web_identity {
        let role_arn =
            format!("arn:aws:iam::{}:role/KarpenterControllerRole-{}", world.account, world.cluster.name);
        Identity::WebIdentity { role_arn, token: "a.simulated.token".into() }
    } else {
        Identity::Keys { access_key_id: "fake".into(), secret_access_key: "fake".into() }
    };
    let mut options: Options = setup.options()?;
    options.reserved_capacity = setup.options::<tenon_controller::Options>()?.feature_gates.reserved_capacity;
    let environment =
        Environment { region: world.region, identity, clock: setup.clock, route: route_into(&setup.cloud) };
    Ok(Arc::new(AwsProvider::with_environment(options, environment)?))
}
