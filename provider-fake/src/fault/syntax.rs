//! A fault as it is written, and the checks that it makes sense.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    Bucket, ConnectionFault, DnsFault, Effect, Event, Fault, InstanceFault, Latency, Match, Quirk, ReplyFault,
};
use crate::{CapacityType, Service, Span, api, error::suggestion, glob, kubelet::quantity};

macro_rules! written {
    ($($(#[$attribute:meta])* $field:ident: $kind:ty,)*) => {
        /// Something that goes wrong. It has exactly one effect.
        #[derive(Default, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        pub(super) struct Written {
            $($(#[$attribute])* #[serde(skip_serializing_if = "Option::is_none")] $field: Option<$kind>,)*
        }
    };
}

written! {
    name: String,
    #[serde(rename = "match")]
    matches: Match,
    error: String,
    message: String,
    status: u16,
    latency: Latency,
    dns: DnsFault,
    connection: ConnectionFault,
    reply: ReplyFault,
    throttle: Bucket,
    capacity: u32,
    quota: u32,
    outage: bool,
    lag: Span,
    price_factor: f64,
    quirk: Quirk,
    event: Event,
    notice: Span,
    instance: InstanceFault,
    probability: f64,
    after: Span,
    #[serde(rename = "for")]
    lasts: Span,
    times: u32,
}

impl JsonSchema for Fault {
    fn schema_name() -> Cow<'static, str> {
        "Fault".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Written::json_schema(generator)
    }
}

impl TryFrom<Written> for Fault {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let Written { message, status, notice, .. } = written;
        if written.error.is_none() && (message.is_some() || status.is_some()) {
            return Err("`message` and `status` go with `error`".into());
        }
        if written.event.is_none() && notice.is_some() {
            return Err("`notice` goes with `event`".into());
        }
        let effects = [
            ("error", written.error.map(|code| Effect::Error { code, message, status })),
            ("latency", written.latency.map(Effect::Latency)),
            ("dns", written.dns.map(Effect::Dns)),
            ("connection", written.connection.map(Effect::Connection)),
            ("reply", written.reply.map(Effect::Reply)),
            ("throttle", written.throttle.map(Effect::Throttle)),
            ("capacity", written.capacity.map(Effect::Capacity)),
            ("quota", written.quota.map(Effect::Quota)),
            ("outage", written.outage.filter(|&on| on).map(|_| Effect::Outage)),
            ("lag", written.lag.map(Effect::Lag)),
            ("priceFactor", written.price_factor.map(Effect::PriceFactor)),
            ("quirk", written.quirk.map(Effect::Quirk)),
            ("event", written.event.map(|event| Effect::Event { event, notice })),
            ("instance", written.instance.map(Effect::Instance)),
        ];
        let keys = effects.each_ref().map(|(key, _)| *key);
        let mut given = effects.into_iter().filter_map(|(key, effect)| Some((key, effect?)));
        let effect = match (given.next(), given.next()) {
            (Some((_, effect)), None) => effect,
            (Some((first, _)), Some((second, _))) => {
                return Err(format!("`{first}` and `{second}` are two effects; write two faults"));
            }
            (None, _) => return Err(format!("a fault needs an effect, one of: {}", keys.join(", "))),
        };
        let fault = Self {
            name: written.name,
            matches: written.matches.unwrap_or_default(),
            effect,
            probability: written.probability.unwrap_or(1.0),
            after: written.after.unwrap_or_default(),
            lasts: written.lasts,
            times: written.times,
        };
        fault.check()?;
        Ok(fault)
    }
}

impl From<Fault> for Written {
    fn from(fault: Fault) -> Self {
        let rest = Self {
            name: fault.name,
            matches: Some(fault.matches).filter(|matches| *matches != Match::default()),
            probability: Some(fault.probability).filter(|&probability| probability != 1.0),
            after: Some(fault.after).filter(|&after| after != Span::default()),
            lasts: fault.lasts,
            times: fault.times,
            ..Self::default()
        };
        match fault.effect {
            Effect::Error { code, message, status } => Self { error: Some(code), message, status, ..rest },
            Effect::Latency(latency) => Self { latency: Some(latency), ..rest },
            Effect::Dns(dns) => Self { dns: Some(dns), ..rest },
            Effect::Connection(connection) => Self { connection: Some(connection), ..rest },
            Effect::Reply(reply) => Self { reply: Some(reply), ..rest },
            Effect::Throttle(bucket) => Self { throttle: Some(bucket), ..rest },
            Effect::Capacity(instances) => Self { capacity: Some(instances), ..rest },
            Effect::Quota(vcpus) => Self { quota: Some(vcpus), ..rest },
            Effect::Outage => Self { outage: Some(true), ..rest },
            Effect::Lag(lag) => Self { lag: Some(lag), ..rest },
            Effect::PriceFactor(factor) => Self { price_factor: Some(factor), ..rest },
            Effect::Quirk(quirk) => Self { quirk: Some(quirk), ..rest },
            Effect::Event { event, notice } => Self { event: Some(event), notice, ..rest },
            Effect::Instance(instance) => Self { instance: Some(instance), ..rest },
        }
    }
}

/// By hand, because an untagged enum would hide why a latency was refused.
impl<'de> Deserialize<'de> for Latency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Spread {
            median: Span,
            p99: Span,
        }
        let latency = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse().map(Self::Fixed),
            spread @ serde_json::Value::Object(_) => Spread::deserialize(spread)
                .map(|Spread { median, p99 }| Self::Spread { median, p99 })
                .map_err(|error| error.to_string()),
            other => Err(format!("latency `{other}` should be like `300ms` or `{{median: 200ms, p99: 3s}}`")),
        };
        latency.map_err(serde::de::Error::custom)
    }
}

fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.into()) }
}

impl Fault {
    /// Refuses a fault that could never do what it says, in any world.
    pub(crate) fn check(&self) -> Result<(), String> {
        require((0.0..=1.0).contains(&self.probability), "`probability` must be from 0 to 1")?;
        require(self.times != Some(0), "`times` must be at least 1")?;
        require(self.lasts != Some(Span::default()), "`for` must be longer than zero")?;
        self.check_effect()?;
        self.check_fields()?;
        require(
            !self.matches.is_unaimed() || self.is_drawn_at_launch() || api::error::is_pool_error(self),
            "`$next` goes with an effect on launches: a capacity error, `capacity`, `quota` or `instance`",
        )?;
        self.check_action()
    }

    fn check_effect(&self) -> Result<(), String> {
        let factor = |factor: f64, name: &str| {
            require(factor > 0.0 && factor <= 1000.0, &format!("`{name}` must be above 0 and at most 1000"))
        };
        match &self.effect {
            Effect::Error { code, status, .. } => {
                let word = !code.is_empty() && code.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.');
                require(word, "`error` must be an AWS error code, such as RequestLimitExceeded")?;
                require(
                    status.is_none_or(|status| (400..600).contains(&status)),
                    "`status` must be 4xx or 5xx",
                )?;
                let near = suggestion(code, api::error::known_codes());
                let known = api::error::known_codes().any(|known| known == code);
                let complaint =
                    format!("unknown error code `{code}`{near} If it is right, give its `status`");
                require(known || near.is_empty() || status.is_some(), &complaint)
            }
            Effect::Latency(Latency::Spread { median, p99 }) => require(
                Span::default() < *median && median <= p99,
                "a latency's `median` must be above zero and at most its `p99`",
            ),
            Effect::Throttle(bucket) => require(
                bucket.per_second >= 0.0 && bucket.per_second.is_finite(),
                "`perSecond` must be zero or more",
            ),
            Effect::PriceFactor(value) => factor(*value, "priceFactor"),
            Effect::Instance(InstanceFault::MemoryFactor(value)) => factor(*value, "memoryFactor"),
            Effect::Instance(InstanceFault::Allocatable(resources)) => {
                resources.iter().try_for_each(|(name, amount)| {
                    require(
                        quantity::parse(amount).is_some(),
                        &format!("{name}: `{amount}` is not a quantity"),
                    )
                })
            }
            Effect::Outage => require(self.matches.zone.is_some(), "`outage` needs `match.zone`"),
            Effect::Event { event, .. } => {
                let wanted: Option<CapacityType> = event.capacity_type();
                let agrees =
                    wanted.zip(self.matches.capacity_type).is_none_or(|(wanted, given)| wanted == given);
                require(agrees, "this event never happens to instances of that `capacityType`")
            }
            _ => Ok(()),
        }
    }

    /// Refuses a field that the effect would ignore.
    fn check_fields(&self) -> Result<(), String> {
        const CALL: &str = "service action dryRun zone instanceType capacityType imageId instanceId";
        const CHANCE: &str = "probability times";
        let (allowed, chance) = match &self.effect {
            _ if self.is_for_lookups() => ("service host", CHANCE),
            Effect::Capacity(_) | Effect::Quota(_) => ("service action zone instanceType capacityType", ""),
            Effect::PriceFactor(_) => ("zone instanceType capacityType", ""),
            Effect::Outage => ("service zone", ""),
            Effect::Lag(_) => ("service action", CHANCE),
            Effect::Event { .. } => ("service zone instanceType capacityType imageId instanceId", CHANCE),
            _ => (CALL, CHANCE),
        };
        let matches = &self.matches;
        let given = [
            ("service", matches.service.is_some()),
            ("action", matches.action.is_some()),
            ("dryRun", matches.dry_run.is_some()),
            ("host", matches.host.is_some()),
            ("zone", matches.zone.is_some()),
            ("instanceType", matches.instance_type.is_some()),
            ("capacityType", matches.capacity_type.is_some()),
            ("imageId", matches.image_id.is_some()),
            ("instanceId", matches.instance_id.is_some()),
            ("probability", self.probability != 1.0),
            ("times", self.times.is_some()),
        ];
        let takes = |field: &str| allowed.split(' ').chain(chance.split(' ')).any(|allowed| allowed == field);
        match given.into_iter().find(|&(field, given)| given && !takes(field)) {
            Some((field, _)) => Err(format!(
                "`{field}` means nothing for this effect, which matches by {}",
                allowed.replace(' ', ", ")
            )),
            None => require(
                matches.service != Some(Service::Dns) || self.is_for_lookups(),
                "`service: dns` takes the effects `dns` and `latency`",
            ),
        }
    }

    fn is_drawn_at_launch(&self) -> bool {
        match &self.effect {
            Effect::Instance(flaw) => *flaw != InstanceFault::StuckInShutdown,
            effect => matches!(effect, Effect::Capacity(_) | Effect::Quota(_)),
        }
    }

    fn check_action(&self) -> Result<(), String> {
        let (service, is_at_launch) = (self.matches.service, self.is_drawn_at_launch());
        let is_for_ec2 =
            is_at_launch || self.matches.has_subject() || matches!(self.effect, Effect::Event { .. });
        require(
            !is_for_ec2 || service.is_none_or(|service| service == Service::Ec2),
            "only EC2 has instances, zones, types and images to match",
        )?;
        let Some(pattern) = &self.matches.action else { return Ok(()) };
        require(
            !is_at_launch
                || ["CreateFleet", "RunInstances"].iter().any(|launch| glob::matches(pattern, launch)),
            "this effect is drawn at launch, so its `action` must match CreateFleet or RunInstances",
        )?;
        let names = || {
            Service::ALL.into_iter().filter(|of| service.is_none_or(|s| s == *of)).flat_map(Service::actions)
        };
        if names().any(|name| glob::matches(pattern, name)) {
            return Ok(());
        }
        let scope = service.map_or("the fake cloud", Service::name);
        Err(format!("{scope} has no action `{pattern}`{}", suggestion(pattern, names())))
    }
}
