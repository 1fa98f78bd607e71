"""Why a job hangs, lags or died: `live` looks at a running job, and `ended` reads what one left."""
