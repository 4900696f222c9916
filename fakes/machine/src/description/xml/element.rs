//! An element of a topology file, whose errors name its line.

use std::fmt::Display;

use ringlab_base::pci::PciAddress;
use ringlab_input::{Invalid, quoted};
use roxmltree::{Document, Node};

#[derive(Clone, Copy)]
pub(super) struct Element<'a>(Node<'a, 'a>);

impl<'a> Element<'a> {
    pub(super) fn root(document: &'a Document<'a>) -> Self {
        Self(document.root_element())
    }

    pub(super) fn name(self) -> &'a str {
        self.0.tag_name().name()
    }

    pub(super) fn children(self, name: &'static str) -> impl Iterator<Item = Self> {
        self.0.children().filter(move |child| child.has_tag_name(name)).map(Self)
    }

    pub(super) fn descendants(self, name: &'static str) -> impl Iterator<Item = Self> {
        self.0.descendants().filter(move |child| child.has_tag_name(name)).map(Self)
    }

    pub(super) fn refuse(self, cause: impl Display) -> Invalid {
        Invalid::new(cause).at_line(self.0.document().text_pos_at(self.0.range().start).row.into())
    }

    /// NCCL writes an empty attribute for what it could not find out, so that counts as none.
    pub(super) fn text(self, attribute: &str) -> Option<&'a str> {
        self.0.attribute(attribute).map(str::trim).filter(|text| !text.is_empty())
    }

    pub(super) fn optional<T>(
        self,
        attribute: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        let refuse = |text| format!("the {attribute} of <{}> is {}, not {expected}", self.name(), quoted(text));
        self.text(attribute).map(|text| parse(text).ok_or_else(|| self.refuse(refuse(text)))).transpose()
    }

    pub(super) fn required<T>(
        self,
        attribute: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Invalid> {
        let value = self.optional(attribute, expected, parse)?;
        value.ok_or_else(|| self.refuse(format_args!("<{}> has no {attribute}", self.name())))
    }

    /// In decimal, or in hex after `0x`.
    pub(super) fn number<T: TryFrom<i64>>(self, attribute: &str) -> Result<Option<T>, Invalid> {
        self.optional(attribute, &format!("a number of {} bits", size_of::<T>() * 8), |text| {
            let number = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| i64::from_str_radix(hex, 16));
            number.ok()?.try_into().ok()
        })
    }

    pub(super) fn address(self, attribute: &str) -> Result<PciAddress, Invalid> {
        self.required(attribute, "a PCI address", |text| text.parse().ok())
    }
}
