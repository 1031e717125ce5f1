//! A catalogue's offerings, numbered so that a set of them is a bitset.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use tenon_provider_api::{InstanceType, Labels, Offering, Operator, Requirement, SmolStr};

use crate::Interner;

/// A set of one index's offerings.
pub(crate) type Mask = Rc<FixedBitSet>;

pub(crate) struct Index<'a> {
    pub types: &'a [Arc<InstanceType>],
    /// A type's offerings are consecutive.
    pub offerings: Vec<Entry<'a>>,
    starts: Vec<usize>,
    pub available: FixedBitSet,
    /// The offerings that have only so many instances.
    pub finite: Vec<usize>,
    label_sets: Interner<&'a Labels>,
    columns: RefCell<FxHashMap<SmolStr, Rc<Column<'a>>>>,
    masks: RefCell<FxHashMap<Requirement, Mask>>,
}

pub(crate) struct Entry<'a> {
    pub offering: &'a Offering,
    pub instance_type: usize,
    label_set: usize,
}

/// One label of every offering.
pub(crate) struct Column<'a> {
    pub values: Interner<Option<&'a str>>,
    /// By offering, an index into `values`.
    pub ids: Vec<u32>,
}

impl<'a> Column<'a> {
    pub fn value(&self, offering: usize) -> Option<&'a str> {
        self.values[self.ids[offering] as usize]
    }
}

impl<'a> Index<'a> {
    pub fn new(types: &'a [Arc<InstanceType>]) -> Self {
        let count = types.iter().map(|instance_type| instance_type.offerings.len()).sum();
        let mut index = Self {
            types,
            offerings: Vec::with_capacity(count),
            starts: vec![0],
            available: FixedBitSet::with_capacity(count),
            finite: Vec::new(),
            label_sets: Interner::default(),
            columns: RefCell::default(),
            masks: RefCell::default(),
        };
        let mut by_address = FxHashMap::default();
        for (instance_type, of_type) in types.iter().enumerate() {
            for offering in &of_type.offerings {
                let at = index.offerings.len();
                let label_set = *by_address
                    .entry(Arc::as_ptr(&offering.labels))
                    .or_insert_with(|| index.label_sets.insert_full(&offering.labels).0);
                index.offerings.push(Entry { offering, instance_type, label_set });
                index.available.set(at, offering.is_available());
                index.finite.extend(offering.remaining.map(|_| at));
            }
            index.starts.push(index.offerings.len());
        }
        index
    }

    pub fn everything(&self) -> FixedBitSet {
        let mut all = self.nothing();
        all.insert_range(..);
        all
    }

    pub fn nothing(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.offerings.len())
    }

    pub fn of_type(&self, instance_type: usize) -> Range<usize> {
        self.starts[instance_type]..self.starts[instance_type + 1]
    }

    pub fn type_of(&self, offering: usize) -> &'a Arc<InstanceType> {
        &self.types[self.offerings[offering].instance_type]
    }

    pub fn column(&self, key: &str) -> Rc<Column<'a>> {
        if let Some(column) = self.columns.borrow().get(key) {
            return column.clone();
        }
        let mut values = Interner::default();
        let mut intern = |value: Option<&'a SmolStr>| values.insert_full(value.map(SmolStr::as_str)).0 as u32;
        let of_sets: Vec<Option<u32>> =
            self.label_sets.iter().map(|set| set.get(key).map(|it| intern(Some(it)))).collect();
        let of_types: Vec<u32> = match of_sets.contains(&None) {
            true => self.types.iter().map(|instance_type| intern(instance_type.labels.get(key))).collect(),
            false => Vec::new(),
        };
        let id = |entry: &Entry| of_sets[entry.label_set].unwrap_or_else(|| of_types[entry.instance_type]);
        let column = Rc::new(Column { ids: self.offerings.iter().map(id).collect(), values });
        self.columns.borrow_mut().insert(key.into(), column.clone());
        column
    }

    /// The offerings that meet a requirement, whose key stands for `key`.
    pub fn meeting(&self, requirement: &Requirement, key: &str) -> Mask {
        if let Some(mask) = self.masks.borrow().get(requirement) {
            return mask.clone();
        }
        let column = self.column(key);
        let allowed: Vec<bool> = if matches!(requirement.operator, Operator::In | Operator::NotIn) {
            // Hundreds of values may be listed, so each is looked up once.
            let listed: Interner<&str> = requirement.values.iter().map(SmolStr::as_str).collect();
            let is_listed = |value: &Option<&str>| value.is_some_and(|value| listed.contains(value));
            column
                .values
                .iter()
                .map(|value| is_listed(value) == (requirement.operator == Operator::In))
                .collect()
        } else {
            column.values.iter().map(|value| requirement.allows(*value)).collect()
        };
        let block =
            |ids: &[u32]| ids.iter().rev().fold(0, |bits, id| bits << 1 | usize::from(allowed[*id as usize]));
        let blocks = column.ids.chunks(usize::BITS as usize).map(block);
        let mask = Rc::new(FixedBitSet::with_capacity_and_blocks(column.ids.len(), blocks));
        self.masks.borrow_mut().insert(requirement.clone(), mask.clone());
        mask
    }
}
