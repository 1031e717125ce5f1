//! The fake cloud in a container, for [testcontainers].
//!
//! ```no_run
//! use tenon_provider_fake::container::{FakeCloudImage, endpoint};
//! use testcontainers::runners::AsyncRunner;
//!
//! # async fn example() -> Result<(), testcontainers::TestcontainersError> {
//! let container = FakeCloudImage::default().with_faults("faults: [{latency: 300ms}]").start().await?;
//! let aws_endpoint_url = endpoint(&container).await?;
//! # Ok(()) }
//! ```

use std::borrow::Cow;

use testcontainers::{
    ContainerAsync, CopyToContainer, Image, TestcontainersError,
    core::{ContainerPort, ImageSelection, WaitFor},
};

use crate::Profile;

/// The port of every AWS service and of the control API.
pub const HTTP_PORT: ContainerPort = ContainerPort::Tcp(4566);

/// The `harness` target of `deploy/Dockerfile`, running `tenon cloud`. To use another name or tag for it,
/// call testcontainers' `with_name` or `with_tag`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FakeCloudImage {
    flags: Vec<String>,
    files: Vec<CopyToContainer>,
    token: Option<String>,
}

impl FakeCloudImage {
    /// The text of a world file.
    pub fn with_world(self, world: impl Into<String>) -> Self {
        self.with_file("world", world.into())
    }

    /// The text of a fault file.
    pub fn with_faults(self, faults: impl Into<String>) -> Self {
        self.with_file("faults", faults.into())
    }

    pub fn with_seed(mut self, seed: u64) -> Self {
        self.flags.push(format!("--seed={seed}"));
        self
    }

    pub fn with_profile(mut self, profile: Profile) -> Self {
        self.flags.push(format!("--profile={}", profile.name()));
        self
    }

    /// Turns the control API on, for those who send this token.
    pub fn with_token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    fn with_file(mut self, flag: &str, text: String) -> Self {
        let path = format!("/{flag}.yaml");
        self.flags.push(format!("--{flag}={path}"));
        self.files.push(CopyToContainer::new(text.into_bytes(), path));
        self
    }
}

impl Image for FakeCloudImage {
    fn name(&self) -> &str {
        "tenon-harness"
    }

    fn image_selection(&self) -> ImageSelection {
        ImageSelection::Tag(env!("CARGO_PKG_VERSION").into())
    }

    fn ready_conditions(&self) -> Vec<WaitFor> {
        vec![WaitFor::message_on_stdout("AWS_ENDPOINT_URL=")]
    }

    fn env_vars(&self) -> impl IntoIterator<Item = (impl Into<Cow<'_, str>>, impl Into<Cow<'_, str>>)> {
        self.token.as_deref().map(|token| ("TENON_FAKE_TOKEN", token))
    }

    fn copy_to_sources(&self) -> impl IntoIterator<Item = &CopyToContainer> {
        &self.files
    }

    fn cmd(&self) -> impl IntoIterator<Item = impl Into<Cow<'_, str>>> {
        ["cloud", "--listen=0.0.0.0:4566"].into_iter().chain(self.flags.iter().map(String::as_str))
    }

    fn expose_ports(&self) -> &[ContainerPort] {
        &[HTTP_PORT]
    }
}

/// The value for `AWS_ENDPOINT_URL` on the host.
pub async fn endpoint(container: &ContainerAsync<FakeCloudImage>) -> Result<String, TestcontainersError> {
    Ok(format!("http://{}:{}", container.get_host().await?, container.get_host_port_ipv4(HTTP_PORT).await?))
}
