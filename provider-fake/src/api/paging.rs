//! Pages. A token holds a position and not an offset, so a deletion between pages skips nothing.

use std::ops::RangeInclusive;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Request, error::Outcome, fail, gate};
use crate::{
    Service,
    fault::Quirk,
    state::{State, ids::stable_hash},
};

/// The page that a request asks for.
pub(super) struct Page {
    action: &'static str,
    /// The first position that it can hold.
    pub start: u64,
    size: usize,
}

impl Page {
    /// `sizes` bounds the size that a client may ask for, and `default` applies if it does not ask.
    pub fn of(
        state: &mut State,
        request: &Request,
        sizes: RangeInclusive<usize>,
        default: usize,
    ) -> Outcome<Self> {
        let (size_key, token_key, code) = match request.service {
            Service::Iam => ("MaxItems", "Marker", "InvalidInput"),
            Service::Pricing => ("MaxResults", "NextToken", "InvalidNextTokenException"),
            _ => ("MaxResults", "NextToken", "InvalidPaginationToken"),
        };
        let action = request.operation.name;
        let size = request.params().number_in(size_key, sizes)?.unwrap_or(default);
        let Some(token) = request.params().text(token_key).filter(|token| !token.is_empty()) else {
            let is_empty = size != usize::MAX && gate::has_quirk(state, request, Quirk::EmptyPage);
            return Ok(Self { action, start: 0, size: if is_empty { 0 } else { size } });
        };
        let decoded = BASE64_STANDARD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let start = decoded.and_then(|text| text.strip_prefix(action)?.parse().ok());
        Ok(Self {
            action,
            size,
            start: start.ok_or_else(|| fail!(code, "The token '{token}' is not valid for {action}."))?,
        })
    }

    /// Cuts the page from items in rising position, and gives the token of the next.
    pub fn cut<T>(&self, items: impl IntoIterator<Item = (u64, T)>) -> (Vec<T>, Option<String>) {
        let mut rest = items.into_iter().skip_while(|(position, _)| *position < self.start);
        let page = rest.by_ref().take(self.size).map(|(_, item)| item).collect();
        (page, rest.next().map(|(position, _)| BASE64_STANDARD.encode(format!("{}{position}", self.action))))
    }

    /// As [`cut`](Self::cut), in an order that follows from the items' ids and means nothing.
    pub fn cut_by_id<'a, T>(
        &self,
        items: impl IntoIterator<Item = &'a T>,
        id: fn(&T) -> &str,
    ) -> (Vec<&'a T>, Option<String>) {
        let mut items: Vec<_> = items.into_iter().map(|item| (stable_hash(&[id(item)]), item)).collect();
        items.sort_by_key(|(position, _)| *position);
        self.cut(items)
    }
}
