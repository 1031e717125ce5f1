//! Images: aliases through SSM, selectors through EC2, and which image each type gets.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::Filter;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;
use tenon_provider_api::{Labels, Notice, Operator, Requirement, labels};

use super::{Discovery, any_of, lifetime, selector_text, tag_filters, text};
use crate::api::{CallError, each_page, send};
use crate::cache::BRIEFLY;
use crate::catalog::architecture;
use crate::class::{Alias, Family, ImageTerm, Spec};
use crate::info::label;
use crate::tags::filter;

/// How long an alias keeps its meaning, which is how often `@latest` can replace nodes.
const ALIAS_LIFETIME: Duration = Duration::from_hours(24);

#[derive(Clone, Debug)]
pub struct Image {
    pub id: SmolStr,
    pub name: String,
    pub deprecated: bool,
    pub arch: &'static str,
    pub variant: Variant,
    created: Option<i64>,
}

/// The instance types that an image is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Variant {
    Any,
    Standard,
    Nvidia,
    Neuron,
    Windows(&'static str),
}

impl Image {
    pub fn requirements(&self) -> Vec<Requirement> {
        let is = |key, value| Requirement::new(key, Operator::In, [value]);
        let presence = |key, operator| Requirement::new::<&str>(key, operator, []);
        let mut requirements = vec![is(labels::ARCH, self.arch)];
        requirements.extend(match self.variant {
            Variant::Any => vec![],
            Variant::Standard => [label::GPU_COUNT, label::ACCELERATOR_COUNT]
                .map(|key| presence(key, Operator::DoesNotExist))
                .into(),
            Variant::Nvidia => vec![presence(label::GPU_COUNT, Operator::Exists)],
            Variant::Neuron => vec![presence(label::ACCELERATOR_COUNT, Operator::Exists)],
            Variant::Windows(build) => vec![is(labels::OS, "windows"), is(labels::WINDOWS_BUILD, build)],
        });
        requirements
    }

    /// Whether the image is meant for the instance type that has these labels.
    pub fn fits(&self, labels: &Labels) -> bool {
        let value = |key: &str| labels.get(key).map(SmolStr::as_str);
        value(labels::ARCH) == Some(self.arch)
            && self.requirements().iter().all(|requirement| requirement.allows(value(&requirement.key)))
    }
}

/// Why a lookup gave nothing to work with.
pub enum Unresolved {
    /// The user has something to put right.
    Problem(Notice),
    Call(CallError),
}

impl From<CallError> for Unresolved {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

/// One `DescribeImages` call. `variants` names those of the images that have any.
#[derive(Default)]
struct Query {
    filters: Vec<Filter>,
    owners: Vec<String>,
    variants: BTreeMap<SmolStr, Vec<Variant>>,
}

impl Discovery {
    /// The best image for each architecture and variant, newest first. Never empty.
    pub async fn images(&self, spec: &Spec, kubernetes: &str) -> Result<Arc<[Image]>, Unresolved> {
        let terms = selector_text(&spec.ami_selector_terms);
        let sources =
            spec.alias().map(|alias| parameters_of(alias, kubernetes)).transpose()?.unwrap_or_default();
        let lookup = async {
            let queries = match spec.alias() {
                Some(_) => vec![self.alias_query(&sources).await?],
                None => self.term_queries(&spec.ami_selector_terms).await?,
            };
            let images = self.describe_images(&queries).await?;
            let outdated =
                spec.alias().is_some_and(Alias::is_latest) && images.iter().any(|image| image.deprecated);
            if outdated || images.is_empty() {
                sources.iter().for_each(|(name, _)| self.parameters.forget(name));
            }
            Ok((
                Arc::from(images.as_slice()),
                lifetime(!images.is_empty(), self.options.ami_refresh_interval),
            ))
        };
        let images = self.images.get(&format!("{kubernetes} {terms}"), Box::pin(lookup)).await?;
        if !images.is_empty() {
            return Ok(images);
        }
        let advice = match sources.first() {
            Some((name, _)) => {
                format!("check that the version exists for Kubernetes {kubernetes} (SSM parameter {name})")
            }
            None => "check that the image is available, and owned by or shared with this account".to_owned(),
        };
        let message =
            format!("spec.amiSelectorTerms {terms} matches no image in {}; {advice}", self.api.region);
        Err(Unresolved::Problem(Notice::new("AMINotFound", message)))
    }

    /// Fails if any parameter cannot be read, since a partial answer would look like drift.
    async fn alias_query(&self, sources: &[(String, Vec<Variant>)]) -> Result<Query, CallError> {
        let mut lookups = Vec::new();
        for (name, _) in sources {
            lookups.push(self.image_parameter(name, ALIAS_LIFETIME));
        }
        let mut variants = BTreeMap::<_, Vec<_>>::new();
        for (id, (_, serves)) in try_join_all(lookups).await?.into_iter().zip(sources) {
            if let Some(id) = id {
                variants.entry(id).or_default().extend(serves);
            }
        }
        let filters = any_of("image-id", variants.keys().map(SmolStr::as_str));
        Ok(Query { filters, variants, ..Query::default() })
    }

    async fn term_queries(&self, terms: &[ImageTerm]) -> Result<Vec<Query>, CallError> {
        let (mut queries, mut ids) = (Vec::new(), Vec::new());
        for term in terms {
            if let Some(id) = &term.id {
                ids.push(SmolStr::new(id));
            } else if let Some(name) = &term.ssm_parameter {
                ids.extend(
                    self.image_parameter(name, lifetime(true, self.options.ami_refresh_interval)).await?,
                );
            } else {
                let mut filters = tag_filters(&term.tags);
                filters.extend(term.name.iter().map(|name| filter("name", &[name])));
                // Anyone can publish an image under any name.
                let owners = match (&term.owner, &term.name) {
                    (None, Some(_)) => vec!["self".to_owned(), "amazon".to_owned()],
                    (owner, _) => owner.iter().cloned().collect(),
                };
                queries.push(Query { filters, owners, ..Query::default() });
            }
        }
        queries
            .push(Query { filters: any_of("image-id", ids.iter().map(SmolStr::as_str)), ..Query::default() });
        Ok(queries)
    }

    /// The image ID in an SSM parameter, if it exists and holds one.
    async fn image_parameter(&self, name: &str, lifetime: Duration) -> Result<Option<SmolStr>, CallError> {
        let lookup = async {
            let value = match send!(self.api, GET_PARAMETER, self.api.ssm.get_parameter().name(name)) {
                Ok(reply) => reply.parameter.and_then(|parameter| parameter.value),
                Err(error) if error.is_not_found() => None,
                Err(error) => return Err(error),
            };
            let id =
                value.as_deref().map(str::trim).filter(|value| value.starts_with("ami-")).map(SmolStr::new);
            // A variant that a pinned release lacks will not appear. A user's own parameter may.
            let lifetime = if id.is_some() || name.starts_with("/aws/") { lifetime } else { BRIEFLY };
            Ok((id, lifetime))
        };
        self.parameters.get(name, Box::pin(lookup)).await
    }

    async fn describe_images(&self, queries: &[Query]) -> Result<Vec<Image>, CallError> {
        let now = self.api.clock.now().as_second();
        let second = |time: Option<&str>| Some(time?.parse::<Timestamp>().ok()?.as_second());
        let mut best = BTreeMap::<_, Image>::new();
        for query in queries {
            if query.filters.is_empty() {
                continue;
            }
            let request = self.api.ec2.describe_images().set_filters(Some(query.filters.clone()));
            let request =
                request.filters(filter("state", &["available"])).include_deprecated(true).max_results(1000);
            let request = request.set_owners((!query.owners.is_empty()).then(|| query.owners.clone()));
            each_page!(self.api, DESCRIBE_IMAGES, request, |page| {
                for image in page.images() {
                    let Some(arch) = image.architecture().and_then(|name| architecture(name.as_str())) else {
                        continue;
                    };
                    let id = text(image.image_id());
                    for &variant in query.variants.get(&id).map_or(&[Variant::Any][..], Vec::as_slice) {
                        let candidate = Image {
                            id: id.clone(),
                            name: image.name().unwrap_or_default().to_owned(),
                            deprecated: second(image.deprecation_time()).is_some_and(|time| time <= now),
                            created: second(image.creation_date()),
                            arch,
                            variant,
                        };
                        if best.get(&(arch, variant)).is_none_or(|held| rank(&candidate) > rank(held)) {
                            best.insert((arch, variant), candidate);
                        }
                    }
                }
            });
        }
        let mut images: Vec<_> = best.into_values().collect();
        images.sort_by_key(|image| (Reverse(image.created), image.id.clone()));
        Ok(images)
    }
}

fn rank(image: &Image) -> impl Ord {
    (!image.deprecated, image.created, &image.name, Reverse(&image.id))
}

/// The SSM parameters that hold an alias's images, with the variants that each serves.
fn parameters_of(alias: Alias, kubernetes: &str) -> Result<Vec<(String, Vec<Variant>)>, Unresolved> {
    use Variant::{Neuron, Nvidia, Standard};
    let minor = kubernetes.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    let unsupported = |message: String| Err(Unresolved::Problem(Notice::new("UnsupportedAlias", message)));
    let eks = |folder: &str, release: &str| {
        let pinned = format!("{release}-{kubernetes}-{}", alias.version);
        let release = if alias.is_latest() { "recommended" } else { &pinned };
        format!("/aws/service/eks/optimized-ami/{kubernetes}/{folder}/{release}/image_id")
    };
    Ok(match alias.family {
        Family::Al2 if minor >= Some(33) => {
            return unsupported(format!(
                "EKS has no AL2 images for Kubernetes {kubernetes}; use the alias al2023"
            ));
        }
        Family::Windows2025 if minor.is_some_and(|minor| minor < 35) => {
            return unsupported(format!(
                "Windows Server 2025 needs Kubernetes 1.35, and this is {kubernetes}"
            ));
        }
        Family::Al2 => [("", vec![Standard]), ("-arm64", vec![Standard]), ("-gpu", vec![Nvidia, Neuron])]
            .map(|(kind, serves)| {
                (eks(&format!("amazon-linux-2{kind}"), &format!("amazon-eks{kind}-node")), serves)
            })
            .into(),
        Family::Al2023 => [
            ("x86_64", "standard", Standard),
            ("x86_64", "nvidia", Nvidia),
            ("x86_64", "neuron", Neuron),
            ("arm64", "standard", Standard),
            ("arm64", "nvidia", Nvidia),
        ]
        .map(|(arch, kind, serves)| {
            let release = format!("amazon-eks-node-al2023-{arch}-{kind}");
            (eks(&format!("amazon-linux-2023/{arch}/{kind}"), &release), vec![serves])
        })
        .into(),
        Family::Bottlerocket => [
            ("/x86_64", vec![Standard, Neuron]),
            ("/arm64", vec![Standard]),
            ("-nvidia/x86_64", vec![Nvidia]),
            ("-nvidia/arm64", vec![Nvidia]),
        ]
        .map(|(kind, serves)| {
            let version = alias.version.trim_start_matches('v');
            (format!("/aws/service/bottlerocket/aws-k8s-{kubernetes}{kind}/{version}/image_id"), serves)
        })
        .into(),
        family => {
            let year = family.name().trim_start_matches("Windows");
            let image = format!("Windows_Server-{year}-English-Core-EKS_Optimized-{kubernetes}");
            let serves = family.windows_build().map(Variant::Windows).into_iter().collect();
            vec![(format!("/aws/service/ami-windows-latest/{image}/image_id"), serves)]
        }
    })
}
