//! Single flight: the requests of this node for one id share one fill.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::context::Context;
use super::fill::Fill;
use super::flight::{Flight, Sharing};
use super::request::FillRequest;
use crate::policy::{Entry, Id, Verdict};

/// The fills in progress. `M` is the driver's way to reach the waiters of one fill.
pub struct Flights<M>(Mutex<HashMap<Id, (Arc<Flight>, M)>>);

pub struct Joined<M> {
    pub flight: Arc<Flight>,
    pub mailbox: M,
    /// Set if there was no flight to join. The caller is then the leader, and must run this.
    pub fill: Option<Fill>,
}

impl<M> Default for Flights<M> {
    fn default() -> Flights<M> {
        Flights(Mutex::default())
    }
}

impl<M: Clone + Default> Flights<M> {
    /// Joins the flight for the request's id, or starts one.
    /// `previous` is the copy that the request could use if it were fresh.
    pub fn join(&self, request: FillRequest, previous: Option<Arc<Entry>>, cx: Context) -> Joined<M> {
        let (sharing, purges) = (Sharing::of(&request, previous.is_some(), cx.now), &cx.memory.purges);
        let mut flights = sharing.joinable.then(|| self.0.lock());
        if let Some((flight, mailbox)) = flights.as_ref().and_then(|flights| flights.get(&request.id)) {
            let descriptor = flight.head().map_or_else(|| request.descriptor(), |head| head.descriptor());
            // A flight that a purge has overtaken is left to those who joined it before the purge.
            if flight.is_open() && purges.verdict(&descriptor, flight.stamp()) == Verdict::Valid {
                flight.add_follower();
                if request.cause.is_client() {
                    flight.mark_awaited();
                }
                return Joined { flight: flight.clone(), mailbox: mailbox.clone(), fill: None };
            }
        }
        let (flight, mailbox) = (Arc::new(Flight::new(request.cause, purges.latest(), previous)), M::default());
        if let Some(flights) = &mut flights {
            flights.insert(request.id, (flight.clone(), mailbox.clone()));
        }
        drop(flights);
        Joined { fill: Some(Fill::new(request, sharing, flight.clone(), cx.now)), flight, mailbox }
    }

    /// Forgets a fill that has stopped. A later one may have taken its id.
    pub fn remove(&self, fill: &Fill) {
        if fill.sharing().joinable {
            let (mut flights, id) = (self.0.lock(), fill.request().id);
            if flights.get(&id).is_some_and(|(current, _)| Arc::ptr_eq(current, fill.flight())) {
                flights.remove(&id);
            }
        }
    }

    /// The copy that a fill in progress is to replace. Memory may have had no room for it.
    pub(super) fn being_replaced(&self, id: Id) -> Option<Arc<Entry>> {
        self.0.lock().get(&id).filter(|(flight, _)| flight.is_open())?.0.previous()
    }
}
