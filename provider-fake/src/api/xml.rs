//! Writes the XML of the query protocols. All text is escaped.

use std::fmt::{Display, Write};

use jiff::Timestamp;

use crate::Tags;

pub(crate) struct Xml {
    out: String,
    /// What wraps each member of a list.
    member: &'static str,
}

/// Escapes what is written through it.
struct Escaping<'a>(&'a mut String);

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        let escaped = quick_xml::escape::partial_escape(text);
        if escaped.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return self.0.write_str(&escaped);
        }
        escaped.chars().try_for_each(|character| match character {
            // A parser would turn a bare carriage return into a line feed.
            '\r' => self.0.write_str("&#13;"),
            _ if is_xml_character(character) => self.0.write_char(character),
            _ => self.0.write_char(char::REPLACEMENT_CHARACTER),
        })
    }
}

/// Calls that hold any other character are refused, but a world can have one.
pub(super) fn is_xml_character(character: char) -> bool {
    matches!(character, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

impl Xml {
    pub fn ec2() -> Self {
        Self { out: String::new(), member: "item" }
    }

    pub fn query() -> Self {
        Self { out: String::new(), member: "member" }
    }

    pub fn finish(self) -> String {
        self.out
    }

    fn tag(&mut self, start: &str, name: &str) {
        self.out.push_str(start);
        self.out.push_str(name);
        self.out.push('>');
    }

    /// Appends what another `Xml` wrote.
    pub fn splice(&mut self, xml: &str) -> &mut Self {
        self.out.push_str(xml);
        self
    }

    pub fn node(&mut self, name: &str, inside: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.tag("<", name);
        inside(self);
        self.tag("</", name);
        self
    }

    pub fn put(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.put_dyn(name, &value)
    }

    fn put_dyn(&mut self, name: &str, value: &dyn Display) -> &mut Self {
        self.tag("<", name);
        // Writing to a string cannot fail.
        let _ = write!(Escaping(&mut self.out), "{value}");
        self.tag("</", name);
        self
    }

    pub fn maybe(&mut self, name: &str, value: Option<impl Display>) -> &mut Self {
        match value {
            Some(value) => self.put(name, value),
            None => self,
        }
    }

    /// A node that is there only when the value is.
    pub fn maybe_node<T>(
        &mut self,
        name: &str,
        value: Option<T>,
        inside: impl FnOnce(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        match value {
            Some(value) => self.node(name, |xml| inside(xml, value)),
            None => self,
        }
    }

    pub fn time(&mut self, name: &str, time: impl Into<Option<Timestamp>>) -> &mut Self {
        match time.into() {
            Some(time) => self.put(name, format_args!("{time:.3}")),
            None => self,
        }
    }

    pub fn list<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        mut each: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.node(name, |xml| {
            items.into_iter().fold(xml, |xml, item| xml.node(xml.member, |xml| each(xml, item)))
        })
    }

    pub fn values(&mut self, name: &str, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        self.node(name, |xml| values.into_iter().fold(xml, |xml, value| xml.put(xml.member, value)))
    }

    /// EC2's `tagSet`, which is left out when empty.
    pub fn tags(&mut self, tags: &Tags) -> &mut Self {
        if tags.is_empty() {
            return self;
        }
        self.list("tagSet", tags, |xml, (key, value)| xml.put("key", key).put("value", value))
    }
}
