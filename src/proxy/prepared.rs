//! The headers of hot entries, ready to send. They change only when Age or the remaining lifetime
//! ticks, and copying a header map costs a fraction of building one.

use std::cell::RefCell;

use http::header::{HeaderMap, HeaderValue};

const SLOTS: usize = 1024;
const LARGEST: usize = 4096;

/// All that a hit's headers depend on, so that nothing here ever needs to be invalidated.
#[derive(Clone, Copy, PartialEq)]
pub struct Label {
    pub version: u64,
    pub gzip: bool,
    pub unmodified: bool,
    pub age: u64,
    pub ttl: i64,
}

type PreparedSlot = Option<Box<(Label, HeaderMap)>>;

thread_local! {
    /// Each worker has its own, so that they share neither a lock nor a reference count.
    static PREPARED: RefCell<Vec<PreparedSlot>> = RefCell::new(vec![None; SLOTS]);
}

impl Label {
    fn slot(&self) -> usize {
        (self.version as usize ^ usize::from(self.gzip) ^ (usize::from(self.unmodified) << 1)) % SLOTS
    }

    pub fn recall(&self) -> Option<HeaderMap> {
        PREPARED.with_borrow(|slots| {
            slots[self.slot()].as_deref().filter(|(label, _)| label == self).map(|(_, headers)| headers.clone())
        })
    }

    pub fn remember(self, headers: &HeaderMap) {
        if headers.iter().map(|(_, value)| 128 + value.len()).sum::<usize>() > LARGEST {
            return;
        }
        // hyper parses the next request into the map that it is given, so this leaves room for one.
        let mut own = HeaderMap::with_capacity(headers.len().max(12));
        for (name, value) in headers {
            own.append(name, HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone()));
        }
        PREPARED.with_borrow_mut(|slots| slots[self.slot()] = Some(Box::new((self, own))));
    }
}
