//! The price list, for Linux on demand. Every price is an estimate.

use serde_json::{Value, json};

use super::{Operation, Request, error::Outcome, fail, paging::Page};
use crate::{
    CapacityType, InstanceType,
    fault::active::Subject,
    state::{State, ids::stable_hash},
};

pub(super) const OPERATIONS: &[Operation] =
    &[Operation::json("GetProducts", get_products, "ServiceCode Filters FormatVersion NextToken MaxResults")];

/// The attributes that every product has.
const COMMON: [(&str, &str); 6] = [
    ("servicecode", "AmazonEC2"),
    ("operatingSystem", "Linux"),
    ("preInstalledSw", "NA"),
    ("capacitystatus", "Used"),
    ("marketoption", "OnDemand"),
    ("licenseModel", "No License required"),
];

/// Each type is listed under both tenancies.
#[derive(Clone, Copy)]
struct Product<'a> {
    kind: &'a InstanceType,
    tenancy: &'static str,
    region: &'a str,
}

impl<'a> Product<'a> {
    fn family(self) -> &'static str {
        if self.kind.is_bare_metal() { "Compute Instance (bare metal)" } else { "Compute Instance" }
    }

    fn attributes(self) -> impl Iterator<Item = (&'static str, &'a str)> {
        [("instanceType", self.kind.name.as_str()), ("tenancy", self.tenancy), ("regionCode", self.region)]
            .into_iter()
            .chain(COMMON)
    }

    /// Field names and values are compared without case.
    fn field(self, name: &str) -> Option<&'a str> {
        let mut fields =
            self.attributes().chain([("productFamily", self.family()), ("termType", "OnDemand")]);
        fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    fn document(self, price: f64, currency: &str) -> String {
        let sku = format!("{:016X}", stable_hash(&[&self.kind.name, self.tenancy, self.region]));
        let (offer, rate) = (format!("{sku}.JRTCKXETXF"), format!("{sku}.JRTCKXETXF.6YS6EN2CT7"));
        let mut attributes: Value = self.attributes().collect();
        attributes["vcpu"] = self.kind.vcpus.to_string().into();
        attributes["memory"] = format!("{} GiB", self.kind.memory_mib as f64 / 1024.0).into();
        let dimension = json!({
            "rateCode": rate,
            "unit": "Hrs",
            "description": "An estimate, from the fake cloud",
            "pricePerUnit": {currency: format!("{price:.10}")},
        });
        let term = json!({"sku": sku, "offerTermCode": "JRTCKXETXF", "priceDimensions": {rate: dimension}});
        let product = json!({"sku": sku, "productFamily": self.family(), "attributes": attributes});
        format!(
            r#"{{"serviceCode":"AmazonEC2","product":{product},"terms":{{"OnDemand":{{"{offer}":{term}}}}}}}"#
        )
    }
}

fn get_products(state: &mut State, request: &Request) -> Outcome<Value> {
    let params = request.params();
    params.required("ServiceCode")?;
    params.choice("ServiceCode", &["AmazonEC2"])?;
    let page = Page::of(state, request, 1..=100, 100)?;
    let region = &state.world.region;
    let any = InstanceType::default();
    let mut filters = Vec::new();
    for filter in params.list("Filters") {
        filter.choice("Type", &["TERM_MATCH", "EQUALS"])?;
        let field = filter.required("Field")?;
        if (Product { kind: &any, tenancy: "", region }).field(field).is_none() {
            return Err(fail!(
                "InvalidParameterException",
                "The fake cloud does not support the filter field {field}."
            ));
        }
        filters.push((field, filter.required("Value")?));
    }

    let products = state
        .catalog
        .types()
        .flat_map(|kind| ["Shared", "Dedicated"].map(|tenancy| Product { kind, tenancy, region }));
    let wanted = |product: &Product| {
        filters.iter().all(|(field, value)| {
            product.field(field).is_some_and(|actual| actual.eq_ignore_ascii_case(value))
        })
    };
    let priced =
        (0..).zip(products).skip(page.start as usize).filter(|(_, product)| wanted(product)).filter_map(
            |(position, product)| {
                Some((position, (product, state.price(product.kind, "", CapacityType::OnDemand)?)))
            },
        );
    let (products, token) = page.cut(priced);
    let currency = if region.starts_with("cn-") { "CNY" } else { "USD" };
    let documents: Vec<String> =
        products.iter().map(|(product, price)| product.document(*price, currency)).collect();
    let hits = state.repriced(
        products.iter().map(|(product, _)| Subject::pool(&product.kind.name, "", CapacityType::OnDemand)),
    );
    hits.into_iter().for_each(|id| state.faults.hit(id));

    let mut reply = json!({"FormatVersion": "aws_v1", "PriceList": documents});
    if let Some(token) = token {
        reply["NextToken"] = token.into();
    }
    Ok(reply)
}
