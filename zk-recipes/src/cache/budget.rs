//! The one budget of bytes that all of a client's rechecks share.
//!
//! One task hands the budget out in slices, at an even rate, by self-clocked fair queueing. Everyone who waits
//! gets an equal share of the bytes. So small caches are served first, and no cache waits forever.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use zk_client::{Client, RecipeExt};

/// What a request and its reply cost besides their content: frames, headers and packets.
pub(crate) const REQUEST_COST: usize = 200;

/// A slice is five seconds of the budget, so that a small recheck does not wait long behind a large one.
const SLICES_A_MINUTE: usize = 12;

/// An order of up to this size, such as for one node of 4 KiB, is paid at once. If many such orders were paid in
/// turns, they would all be spent at the same time.
const LARGEST_WHOLE_ORDER: usize = 5000;

/// A handle on a client's budget. The task that hands it out ends with the last handle.
#[derive(Clone)]
pub(crate) struct RecheckBudget {
    orders: mpsc::UnboundedSender<Order>,
    slice: usize,
}

/// Where a client's handles find the task.
#[derive(Default)]
struct Running(Mutex<Option<mpsc::WeakUnboundedSender<Order>>>);

struct Order {
    unpaid: usize,
    paid: oneshot::Sender<()>,
}

/// Resolves when the bytes of a [`RecheckBudget::spend`] may be moved. It makes progress while it is not polled,
/// and holds up nobody. Dropping it forfeits what was paid so far.
pub(crate) struct Payment(Option<oneshot::Receiver<()>>);

impl RecheckBudget {
    /// Returns the budget of this client.
    pub(crate) fn of(client: &Client) -> Self {
        let slice = client.recheck_budget().div_ceil(SLICES_A_MINUTE);
        let running = client.extension::<Running>();
        let mut running = running.0.lock();
        if let Some(orders) = running.as_ref().and_then(mpsc::WeakUnboundedSender::upgrade) {
            return Self { orders, slice };
        }
        // The channel holds at most one live order for each cache or consumer.
        let (orders, received) = mpsc::unbounded_channel();
        *running = Some(orders.downgrade());
        if slice > 0 {
            client.spawn_background(hand_out(client.for_background(), slice, received));
        }
        Self { orders, slice }
    }

    /// Returns how many bytes to spend at a time, so that the spending is even.
    pub(crate) fn slice(&self) -> usize {
        self.slice
    }

    /// Asks for `bytes`. With a budget of zero, the payment never resolves.
    pub(crate) fn spend(&self, bytes: usize) -> Payment {
        let (paid, payment) = oneshot::channel();
        let is_sent = self.orders.send(Order { unpaid: bytes, paid }).is_ok();
        Payment(is_sent.then_some(payment))
    }
}

impl Future for Payment {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Some(payment) = &mut self.0 else { return Poll::Pending };
        let outcome = std::task::ready!(payment.poll_unpin(cx));
        self.0 = None;
        if outcome.is_ok() { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// The orders that wait, sorted by how many bytes each spender will have had once its next slice is paid.
struct FairQueue {
    slice: usize,
    orders: BTreeMap<(u128, u64), Order>,
    /// The sort key of the last slice. A new order counts from here, so being idle saves up nothing.
    served: u128,
    arrivals: u64,
}

impl FairQueue {
    fn push(&mut self, order: Order) {
        self.arrivals += 1;
        let finish = self.served + order.unpaid.min(self.slice) as u128;
        self.orders.insert((finish, self.arrivals), order);
    }

    /// Pays the next slice, and returns its size.
    fn pay_next(&mut self) -> usize {
        self.orders.retain(|_, order| !order.paid.is_closed());
        let Some(((finish, _), mut order)) = self.orders.pop_first() else { return 0 };
        self.served = finish;
        let bytes = order.unpaid.min(self.slice);
        order.unpaid -= bytes;
        if order.unpaid > 0 {
            self.push(order);
        } else {
            // The spender may have gone just now.
            let _ = order.paid.send(());
        }
        bytes
    }
}

async fn hand_out(client: Client, slice: usize, mut orders: mpsc::UnboundedReceiver<Order>) {
    let bytes_a_second = client.recheck_budget() as f64 / 60.0;
    let mut queue =
        FairQueue { slice: slice.max(LARGEST_WHOLE_ORDER), orders: BTreeMap::new(), served: 0, arrivals: 0 };
    let mut next_slice_at = client.now();
    loop {
        tokio::select! {
            biased;
            order = orders.recv() => match order {
                Some(order) => queue.push(order),
                None => return,
            },
            () = client.sleep_until(next_slice_at), if !queue.orders.is_empty() => {
                let bytes = queue.pay_next();
                next_slice_at = client.now() + Duration::from_secs_f64(bytes as f64 / bytes_a_second);
            }
        }
    }
}
