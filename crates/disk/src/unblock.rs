use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

/// Work takes turns, so that hundreds of pipelines waking at once do not start a thread each.
static TURNS: Semaphore = Semaphore::const_new(8);
/// Work that lasts longer gives up its turn, so that a hung disk holds up only its own users.
const TURN: Duration = Duration::from_millis(10);

/// Runs blocking work on a thread that may block. Dropping the future does not stop the work.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // In a task of its own, a turn ends even if the caller stops polling.
    match tokio::spawn(in_turn(work)).await.flatten().map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The async runtime is shutting down and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

async fn in_turn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let turn = TURNS.acquire().await;
    let mut task = spawn_blocking(work);
    if let Ok(ended) = timeout(TURN, &mut task).await {
        return ended;
    }
    drop(turn);
    task.await
}
