//! Creates launch templates on first use, and deletes them once they are idle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::types::{Filter, ResourceType};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::fleet::tagging;
use super::template::{Blueprint, NAME_PREFIX};
use crate::api::{Api, CallError, each_page, send, unless};
use crate::tags;

/// Long enough that a scale-up and the consolidation after it share their templates.
const IDLE: Duration = Duration::from_mins(15);
/// How often EC2 is asked for templates that an earlier process left behind.
const SURVEY_INTERVAL: Duration = Duration::from_mins(30);

pub struct Templates {
    api: Arc<Api>,
    cluster: String,
    /// An entry's lock is held while its template is created or deleted.
    known: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Entry>>>>,
    surveyed_at: Mutex<Option<Instant>>,
}

struct Entry {
    /// False while it is in doubt, such as after a call that got no reply.
    exists: bool,
    used_at: Instant,
}

impl Templates {
    pub fn new(api: &Arc<Api>, cluster: &str) -> Self {
        Self {
            api: Arc::clone(api),
            cluster: cluster.to_owned(),
            known: Mutex::default(),
            surveyed_at: Mutex::default(),
        }
    }

    fn entry(&self, name: &str) -> Arc<tokio::sync::Mutex<Entry>> {
        let new = || Arc::new(Entry { exists: false, used_at: Instant::now() }.into());
        Arc::clone(self.known.lock().entry(name.to_owned()).or_insert_with(new))
    }

    /// Returns the template's name.
    pub(super) async fn ensure(&self, blueprint: &Blueprint<'_>) -> Result<String, CallError> {
        let name = blueprint.name();
        let entry = self.entry(&name);
        let mut entry = entry.lock().await;
        entry.used_at = Instant::now();
        if !entry.exists {
            let request = self.api.ec2.create_launch_template().launch_template_name(&name);
            let request = request.launch_template_data(blueprint.data());
            let request = request.tag_specifications(tagging(ResourceType::LaunchTemplate, blueprint.tags()));
            unless(send!(self.api, CREATE_TEMPLATE, request), |error| error.code.contains("AlreadyExists"))?;
            *entry = Entry { exists: true, used_at: Instant::now() };
        }
        Ok(name)
    }

    /// Call when EC2 says that the template is missing.
    pub async fn doubt(&self, name: &str) {
        self.entry(name).lock().await.exists = false;
    }

    /// Deletes the idle templates that are not `needed`.
    pub async fn sweep(&self, needed: &BTreeSet<String>) -> Result<(), CallError> {
        if self.surveyed_at.lock().is_none_or(|at| at.elapsed() >= SURVEY_INTERVAL) {
            for name in self.list(tags::of_cluster(&self.cluster)).await? {
                self.entry(&name);
            }
            *self.surveyed_at.lock() = Some(Instant::now());
        }
        let names: Vec<_> =
            self.known.lock().keys().filter(|name| !needed.contains(*name)).cloned().collect();
        self.delete_all(names, IDLE).await
    }

    pub async fn release(&self, class: &str) -> Result<(), CallError> {
        let filters = vec![tags::has(tags::CLUSTER, &self.cluster), tags::has(tags::NODE_CLASS, class)];
        self.delete_all(self.list(filters).await?, Duration::ZERO).await
    }

    /// One template that EC2 refuses to delete does not protect the others.
    pub async fn delete_all(&self, names: Vec<String>, idle: Duration) -> Result<(), CallError> {
        let mut outcome = Ok(());
        for name in names {
            match self.delete(&name, idle).await {
                Err(error) if !error.is_final() => return Err(error),
                deleted => outcome = outcome.and(deleted),
            }
        }
        outcome
    }

    async fn delete(&self, name: &str, idle: Duration) -> Result<(), CallError> {
        let shared = self.entry(name);
        let mut entry = shared.lock().await;
        if entry.used_at.elapsed() < idle {
            return Ok(());
        }
        entry.exists = false;
        let request = self.api.ec2.delete_launch_template().launch_template_name(name);
        unless(send!(self.api, DELETE_TEMPLATE, request), CallError::is_not_found)?;
        // A launch that waits for this entry will create the template again, and needs it kept.
        let mut known = self.known.lock();
        if Arc::strong_count(&shared) == 2 {
            known.remove(name);
        }
        Ok(())
    }

    async fn list(&self, filters: Vec<Filter>) -> Result<Vec<String>, CallError> {
        let request = self.api.ec2.describe_launch_templates().set_filters(Some(filters)).max_results(200);
        let mut names = Vec::new();
        each_page!(self.api, DESCRIBE_TEMPLATES, request, |page| {
            let listed =
                page.launch_templates().iter().filter_map(|template| template.launch_template_name());
            names.extend(listed.filter(|name| name.starts_with(NAME_PREFIX)).map(str::to_owned));
        });
        Ok(names)
    }
}
