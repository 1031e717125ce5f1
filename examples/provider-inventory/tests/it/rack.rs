//! The example's own inventory and simulated rack, in a scratch folder.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use tempfile::TempDir;
use tenon_provider_api::conformance::{Rig, Trouble};
use tenon_provider_api::{CloudProvider, NodeClass, ProviderId, async_trait};
use tenon_provider_inventory::Inventory;

pub const INVENTORY: &str = include_str!("../../inventory.yaml");
const MACHINES: [&str; 6] = ["r1-01", "r1-02", "r1-03", "r1-04", "r2-01", "r2-02"];
const BORROWED: &str = "inventory:///borrowed";

pub struct Rack(TempDir);

impl Rack {
    pub fn new() -> Self {
        let rack = Self(TempDir::new().unwrap());
        fs::create_dir(rack.path("rack")).unwrap();
        rack.write("inventory.yaml", INVENTORY);
        rack.write("simulated-rack.sh", include_str!("../../simulated-rack.sh"));
        rack
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn open(&self) -> anyhow::Result<Inventory> {
        Inventory::open(&self.path("inventory.yaml"))
    }

    /// The lines that a machine was switched on with, if it is on.
    pub fn boot_record(&self, machine: &str) -> Option<Vec<String>> {
        let record = fs::read_to_string(self.path(&format!("rack/{machine}"))).ok()?;
        Some(record.lines().map(str::to_owned).collect())
    }

    fn owner(&self, machine: &str) -> Option<ProviderId> {
        Some(self.boot_record(machine)?.first()?.as_str().into())
    }

    fn off(&self) -> impl Iterator<Item = &'static str> {
        MACHINES.into_iter().filter(|machine| self.boot_record(machine).is_none())
    }
}

pub fn class(image: &str) -> NodeClass {
    NodeClass { name: "default".into(), spec: json!({"image": image}), ..NodeClass::default() }
}

#[async_trait]
impl Rig for Rack {
    async fn provider(&self) -> Arc<dyn CloudProvider> {
        Arc::new(self.open().unwrap())
    }

    fn class(&self) -> NodeClass {
        class("debian-13")
    }

    fn broken_class(&self) -> NodeClass {
        NodeClass { spec: json!({"image": "debian-13", "types": ["mainframe"]}), ..self.class() }
    }

    async fn alive(&self) -> Vec<String> {
        MACHINES.iter().filter_map(|machine| Some(self.owner(machine)?.short().to_owned())).collect()
    }

    async fn start_stranger(&self) -> Option<ProviderId> {
        let machine = self.off().next()?;
        let id = format!("inventory:///{machine}.by-hand");
        self.write(&format!("rack/{machine}"), &id);
        Some(id.as_str().into())
    }

    /// A rack has no quota, rate limit or permissions.
    async fn cause(&self, trouble: Trouble) -> bool {
        match trouble {
            Trouble::SoldOut => {
                self.off().for_each(|machine| self.write(&format!("rack/{machine}"), BORROWED))
            }
            Trouble::Unreachable => self.write("rack/.unplugged", ""),
            Trouble::LostReply => self.write("rack/.mute", ""),
            _ => return false,
        }
        true
    }

    async fn heal(&self) {
        let borrowed = MACHINES.into_iter().filter(|machine| self.owner(machine) == Some(BORROWED.into()));
        for name in borrowed.chain([".unplugged", ".mute"]) {
            let _ = fs::remove_file(self.path(&format!("rack/{name}")));
        }
    }

    async fn cause_drift(&self) -> Option<NodeClass> {
        Some(class("debian-14"))
    }
}
