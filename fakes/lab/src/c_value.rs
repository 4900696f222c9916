//! Values that are returned to C callers, laid out byte by byte.

/// The bytes of a C value. A structure is built from the offsets in its vendor's header, so it may differ by release.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CValue(Vec<u8>);

macro_rules! from_numbers {
    ($($type:ty),+) => {$(
        impl From<$type> for CValue {
            fn from(number: $type) -> Self {
                Self(number.to_ne_bytes().into())
            }
        }
    )+};
}

from_numbers!(u8, u16, u32, u64, usize, i32, i64, f32);

impl From<bool> for CValue {
    fn from(flag: bool) -> Self {
        u8::from(flag).into()
    }
}

impl<T: Into<CValue>, const N: usize> From<[T; N]> for CValue {
    fn from(array: [T; N]) -> Self {
        array.into_iter().collect()
    }
}

impl<T: Into<CValue>> FromIterator<T> for CValue {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().flat_map(|item| item.into().0).collect())
    }
}

impl CValue {
    /// A value of `bytes` zero bytes.
    pub fn zeros(bytes: usize) -> Self {
        Self(vec![0; bytes])
    }

    /// A value of `bytes` bytes with every bit set, which is how AMD's libraries mark a field that has no value.
    pub fn ones(bytes: usize) -> Self {
        Self(vec![u8::MAX; bytes])
    }

    /// A character array of this size, with as much of `text` as leaves room for the terminator.
    pub fn text(bytes: usize, text: &str) -> Self {
        let mut array = text.as_bytes()[..text.floor_char_boundary(bytes.saturating_sub(1))].to_vec();
        array.resize(bytes, 0);
        Self(array)
    }

    /// Sets a field.
    ///
    /// # Panics
    /// If the field does not lie inside the value.
    pub fn with(mut self, offset: usize, field: impl Into<Self>) -> Self {
        let Self(field) = field.into();
        self.0[offset..][..field.len()].copy_from_slice(&field);
        self
    }

    /// The value's bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Copies the value to `to`. Returns false, and copies nothing, if `to` is null.
    ///
    /// # Safety
    /// `to` is null, or has room for the value.
    #[must_use]
    pub unsafe fn store<T>(&self, to: *mut T) -> bool {
        // SAFETY: `to` is not null here, so the caller guarantees that it has room.
        (!to.is_null()).then(|| unsafe { to.cast::<u8>().copy_from(self.0.as_ptr(), self.0.len()) }).is_some()
    }
}
