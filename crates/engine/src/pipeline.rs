//! A pipeline, and the one path by which it starts and recovers.

use std::time::Duration;

use waybill_core::{Error, Lease, ReadProgress, Recovery, Result, Resume, Sink, Source, Stop};

use crate::checkpoint::Checkpoint;
use crate::output::Outputs;
use crate::queue::Queue;
use crate::reader::Reader;
use crate::spool::Spool;
use crate::writer::{LargeTxnMode, Outcome, Writer};
use crate::{Graph, Metrics, OnLargeTransaction, Output, Policy, Retries};

const LEASE_POLL: Duration = Duration::from_millis(250);

/// An assembled pipeline, ready to run.
pub struct Pipeline {
    pub source: Box<dyn Source>,
    pub graph: Graph,
    pub outputs: Vec<Output>,
    pub sink: Box<dyn Sink>,
    pub policy: Policy,
    /// Called whenever the source reports progress through a snapshot or a file.
    pub on_progress: Box<dyn FnMut(&ReadProgress)>,
}

impl Pipeline {
    /// Runs until the source finishes, `stop` is requested, or a person must act.
    pub fn run(mut self, stop: &Stop, metrics: &Metrics) -> Result<()> {
        match self.run_with_recovery(stop, metrics) {
            Err(error) if error.recovery() == Recovery::Interrupted => Ok(()),
            other => other,
        }
    }

    fn run_with_recovery(&mut self, stop: &Stop, metrics: &Metrics) -> Result<()> {
        let mut retries = Retries::default();
        let mut large_txn_mode = LargeTxnMode::Normal;
        loop {
            let commits = metrics.commits.get();
            let outcome = self.attempt(stop, metrics, large_txn_mode, &mut retries);
            // The sink is closed first, so that the lease outlasts the right to write.
            self.sink.close();
            self.source.close();
            if metrics.commits.get() > commits {
                retries.made_progress();
            }
            match outcome {
                Ok(Outcome::Drained) => return Ok(()),
                Ok(Outcome::LargeCommitted) => large_txn_mode = LargeTxnMode::Normal,
                Ok(Outcome::TimedOut(transaction)) => {
                    large_txn_mode = self.escalate(large_txn_mode, &transaction)?
                }
                Err(error) => {
                    if error.recovery() != Recovery::Interrupted {
                        metrics.health.failed(&error);
                    }
                    retries.pause_after(error, stop)?;
                    metrics.recoveries.add(1);
                }
            }
        }
    }

    /// Takes the lease, standing by for as long as another instance has it, and then delivers.
    fn attempt(
        &mut self,
        stop: &Stop,
        metrics: &Metrics,
        large_txn_mode: LargeTxnMode,
        retries: &mut Retries,
    ) -> Result<Outcome> {
        let stop_reading = stop.child();
        // Opening the sink fences whoever is running, so the lease comes first.
        let lease = self.source.lease(&stop_reading)?;
        if lease == Lease::Taken {
            tracing::info!("another instance is running this pipeline; standing by");
            retries.made_contact();
            metrics.tables.forget_pending();
            while self.source.lease(&stop_reading)? == Lease::Taken {
                metrics.health.stood_by();
                stop.sleep(LEASE_POLL)?;
            }
            tracing::info!("taking over");
        }
        self.deliver(stop, &stop_reading, metrics, large_txn_mode, retries).map_err(|error| {
            match error.recovery() {
                Recovery::Fenced if lease == Lease::NotOffered => Error::stop(format!(
                    "a newer instance of this pipeline has fenced this one: {}",
                    error.diagnostic.message
                ))
                .fix("run one instance; nothing was lost or repeated"),
                Recovery::Fenced => error.retry_if_fenced().fix(
                    "none is needed: `waybill snapshot`, `waybill repair`, a takeover and a \
                     timed-out transaction each cause this",
                ),
                _ => error,
            }
        })
    }

    /// Opens the sink and the source, and runs the reader and the writer until either ends.
    fn deliver(
        &mut self,
        stop: &Stop,
        stop_reading: &Stop,
        metrics: &Metrics,
        large_txn_mode: LargeTxnMode,
        retries: &mut Retries,
    ) -> Result<Outcome> {
        let opened = self.sink.open(stop, large_txn_mode == LargeTxnMode::MaxTimeout)?;
        retries.made_contact();
        // A commit that failed may have succeeded. What did not is read again, and marked again.
        metrics.tables.forget_pending();
        if !matches!(opened.checkpoint, Resume::Untracked) {
            self.source.restore_state(&mut |prefix| Ok(self.sink.state_entries(prefix)))?;
        }
        let mut checkpoint = None;
        self.source.open(match &opened.checkpoint {
            Resume::From(bytes) => {
                Resume::From(&*checkpoint.insert(Checkpoint::parse(bytes)?).source)
            }
            Resume::Fresh => Resume::Fresh,
            Resume::Untracked => Resume::Untracked,
        })?;

        let encoders = self.graph.vertices.iter_mut().filter_map(|vertex| vertex.encoder.as_mut());
        for encoder in encoders {
            encoder.start();
        }
        for output in &mut self.outputs {
            output.encoder.start();
        }

        let queue = Queue::default();
        let split = checkpoint.as_ref().and_then(|checkpoint| checkpoint.split.as_ref());
        let spool =
            Spool::new(&queue, &metrics.tables, split.map(|split| split.transaction.clone()));
        let reader = Reader {
            source: &mut *self.source,
            graph: &mut self.graph,
            outputs: Outputs::new(&mut self.outputs, opened.validator, spool),
            on_bad_record: self.policy.on_bad_record,
            on_progress: &mut *self.on_progress,
            stop: stop_reading,
            health: &metrics.health,
        };
        metrics.health.opened();
        let time_limit = opened.time_limit;
        let writer =
            Writer { sink: &mut *self.sink, metrics, stop, large_txn_mode, time_limit, checkpoint };
        std::thread::scope(|scope| {
            let writing = scope.spawn(|| {
                let outcome = writer.run(&queue);
                stop_reading.request();
                queue.close();
                outcome
            });
            let read = reader.run();
            queue.close();
            // The writer's result takes precedence: after a restart, the reader will meet its own
            // error again.
            match writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))? {
                Outcome::Drained => read.map(|()| Outcome::Drained),
                outcome => Ok(outcome),
            }
        })
    }

    /// The mode to try after `transaction` has timed out, or an error if none is left.
    fn escalate(&self, large_txn_mode: LargeTxnMode, transaction: &str) -> Result<LargeTxnMode> {
        let too_large = format!("transaction {transaction} is too large to commit within");
        if large_txn_mode == LargeTxnMode::Normal {
            tracing::warn!(
                "{too_large} the usual time limit; sending it again with the longest time limit"
            );
            return Ok(LargeTxnMode::MaxTimeout);
        }
        if self.policy.on_large_transaction == OnLargeTransaction::Split {
            tracing::warn!("{too_large} the longest time limit; splitting it over several commits");
            return Ok(LargeTxnMode::Split);
        }
        Err(Error::stop(format!("{too_large} the longest time limit; none of it was delivered"))
            .fix(
                "raise the sink's `max_transaction_timeout_ms` and the brokers' \
             `transaction.max.timeout.ms`; or set `on_large_transaction: split` to deliver it \
             once, but in parts",
            ))
    }
}
