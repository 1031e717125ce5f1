//! Turns the core's options into one fleet's templates, subnets and choices.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use futures::future::try_join_all;
use itertools::Itertools;
use tenon_provider_api::resources::PODS;
use tenon_provider_api::{CapacityType, ErrorKind, LaunchOption, LaunchRequest, ProviderError};

use super::Launcher;
use super::parameters::{Choice, Parameters, Partition, Subnet, Template};
use super::template::{Blueprint, Shape};
use crate::discovery::ReservationTerms;
use crate::info::{label, resource};
use crate::resolve::Resolved;
use crate::tags;

const MAX_TYPES: usize = 60;
/// Keeps the stored parameters small when an overlay's prices scatter a type's zones.
const MAX_CHOICES: usize = 150;

/// Each template costs two calls. On-demand capacity nearly always comes from the first choice, and
/// the core tries the rest at once if it does not, while spot gains from a wide choice.
fn max_templates(capacity_type: CapacityType) -> usize {
    if capacity_type == CapacityType::OnDemand { 3 } else { 8 }
}

impl Launcher {
    /// Also creates the launch templates that the parameters name.
    pub async fn prepare(
        &self,
        class: &Resolved,
        request: &LaunchRequest,
    ) -> Result<Parameters, ProviderError> {
        let unlaunchable =
            || ProviderError::new(ErrorKind::Transient, "no option fits the node class as it is now");
        let mut options = narrow(&request.options);
        let capacity_type = options.first().ok_or_else(unlaunchable)?.offering.capacity_type;
        let partition = self.choose_partition(class, &mut options);
        let addresses = if class.cluster.is_ipv6() { 1 } else { request.requests.get(PODS) + 1 };
        let subnets = self.choose_subnets(class, &options, addresses, request.count.into());

        let mut shapes = Vec::new();
        let mut choices = Vec::<Choice>::new();
        let (mut types, mut pools) = (BTreeSet::new(), BTreeSet::new());
        for option in options {
            let name = &option.instance_type.name;
            let subnet = subnets.iter().position(|subnet| option.offering.zone() == Some(&subnet.zone));
            let (Some(subnet), Some(shape)) = (subnet, Shape::of(class, request, option)) else { continue };
            let template = shapes.iter().position(|known| *known == shape).unwrap_or(shapes.len());
            types.insert(name);
            if template == max_templates(capacity_type)
                || types.len() > MAX_TYPES
                || choices.len() == MAX_CHOICES
            {
                break;
            }
            // EC2 refuses a fleet that names one type in one zone twice.
            if !pools.insert((name, subnet)) {
                continue;
            }
            shapes.extend((template == shapes.len()).then_some(shape));
            let reach = if request.custom_prices { 1 } else { choices.len() };
            match choices
                .iter_mut()
                .rev()
                .take(reach)
                .find(|choice| choice.0 == *name && choice.1 == template)
            {
                Some(choice) => choice.2.push(subnet),
                None => choices.push(Choice(name.clone(), template, vec![subnet])),
            }
        }
        if choices.is_empty() {
            return Err(unlaunchable());
        }

        let mut tags = tags::owned(&class.spec.tags, &self.options.cluster_name, &class.name);
        tags.insert(tags::NODE_POOL.to_owned(), request.node_pool.to_string());
        let mut parameters = Parameters {
            node_class: class.name.clone(),
            capacity_type,
            templates: Vec::new(),
            subnets,
            choices,
            tags,
            tenancy: request.labels.get(label::TENANCY).cloned().unwrap_or_else(|| "default".into()),
            security_groups: class.security_groups.iter().map(|group| group.id.clone()).collect(),
            addresses,
            prioritized: request.custom_prices,
            context: class.spec.context.clone(),
            placement_group: class.placement_group.as_ref().map(|group| group.id.clone()),
            partition,
        };
        let mut creations = Vec::new();
        for shape in &shapes {
            creations.push(self.create_template(class, request, &parameters, shape));
        }
        parameters.templates = try_join_all(creations).await?;
        Ok(parameters)
    }

    async fn create_template(
        &self,
        class: &Resolved,
        request: &LaunchRequest,
        parameters: &Parameters,
        shape: &Shape,
    ) -> Result<Template, ProviderError> {
        let blueprint = Blueprint::new(class, request, parameters, shape, &self.options, &self.api.region)?;
        let name = self.templates.ensure(&blueprint).await?;
        Ok(Template { name, image: shape.image.clone(), reservation: shape.reservation.clone() })
    }

    /// Leaves the choice to EC2 when the claims allow every partition, and otherwise takes turns.
    fn choose_partition(&self, class: &Resolved, options: &mut Vec<&LaunchOption>) -> Option<Partition> {
        let partition_of =
            |option: &LaunchOption| option.offering.labels.get(label::PARTITION)?.parse::<i32>().ok();
        let allowed = options.iter().filter_map(|option| partition_of(option)).sorted().dedup().collect_vec();
        if allowed.is_empty() {
            return None;
        } else if allowed.len() as i32 == class.placement_group.as_ref()?.partitions {
            return Some(Partition::Any);
        }
        let number = allowed[self.next_partition.fetch_add(1, Ordering::Relaxed) % allowed.len()];
        options.retain(|option| partition_of(option) == Some(number));
        Some(Partition::Number(number))
    }

    /// One subnet for each zone. A node in a nearly full subnet starts, and then its pods get no
    /// address, so such a zone is left out if another has room.
    fn choose_subnets(
        &self,
        class: &Resolved,
        options: &[&LaunchOption],
        addresses: i64,
        count: i64,
    ) -> Vec<Subnet> {
        let ledger = &self.discovery.addresses;
        let zones: BTreeSet<_> = options.iter().filter_map(|option| option.offering.zone()).collect();
        let best_in = |zone: &str| {
            let mut candidates = class.subnets.iter().filter(|subnet| subnet.zone == zone);
            let best = ledger.offer(candidates.clone(), addresses * count)?;
            let has_spare = candidates.any(|other| other.id != best.id && ledger.free(&other.id) > 0);
            Some(Subnet {
                id: best.id.clone(),
                zone: best.zone.clone(),
                zone_id: best.zone_id.clone(),
                has_spare,
            })
        };
        let mut subnets: Vec<_> = zones.into_iter().filter_map(best_in).collect();
        let has_room = |subnet: &Subnet| ledger.free(&subnet.id) >= addresses;
        if subnets.iter().any(has_room) {
            subnets.retain(has_room);
        }
        subnets
    }
}

/// The options that one fleet can hold, in the order to try them.
fn narrow(options: &[LaunchOption]) -> Vec<&LaunchOption> {
    let Some(first) = options.first() else { return Vec::new() };
    let terms = |option: &LaunchOption| ReservationTerms::from_labels(&option.offering.labels);
    match terms(first) {
        Some(block) if block.capacity_block => {
            options.iter().filter(|option| terms(option).as_ref() == Some(&block)).collect()
        }
        Some(kind) => {
            let same_kind =
                |terms: ReservationTerms| !terms.capacity_block && terms.interruptible == kind.interruptible;
            let options = options.iter().filter(|option| terms(option).is_some_and(same_kind));
            options
                .sorted_by_key(|option| (option.offering.price, Reverse(option.offering.remaining)))
                .collect()
        }
        // Metal boots slowly and accelerators have quotas of their own, so neither is a fallback.
        None => options.iter().filter(|option| is_special(first) || !is_special(option)).collect(),
    }
}

fn is_special(option: &LaunchOption) -> bool {
    let devices = [resource::NVIDIA_GPU, resource::AMD_GPU, resource::GAUDI, resource::NEURON];
    option.instance_type.name.contains(".metal")
        || devices.iter().any(|name| option.instance_type.capacity.get(name) > 0)
}
