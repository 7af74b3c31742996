use std::pin::pin;
use std::time::Duration;

use flowctl_plugin::unblock;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// Hundreds of sources that start or poll together would otherwise get a thread each.
static THREADS: Semaphore = Semaphore::const_new(4);

/// Work that takes longer stops counting, so that a hung file system holds up no other source.
const SLOW: Duration = Duration::from_millis(20);

/// Runs file I/O off the async threads. Dropping the future does not stop the work.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let permit = THREADS.acquire().await;
    let mut work = pin!(unblock(work));
    if let Ok(value) = timeout(SLOW, &mut work).await {
        return value;
    }
    drop(permit);
    work.await
}
