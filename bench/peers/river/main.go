// River works off queued jobs that do nothing (single), or that each insert a row and complete in
// that transaction (insert, insert-generic).
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// The first three are the settings of River's own benchmark, `river bench`.
const (
	maxWorkers        = 2000
	fetchCooldown     = 2 * time.Millisecond
	fetchPollInterval = 20 * time.Millisecond
	connections       = 16
	timeout           = 30 * time.Minute
)

const unfinished = "select exists (select from river_job where state in ('available', 'running'))"

type number struct {
	N int `json:"n"`
}

func (number) Kind() string { return "number" }

type worker struct {
	river.WorkerDefaults[number]
	pool    *pgxpool.Pool
	inserts bool
	pending sync.WaitGroup
}

func (w *worker) Work(ctx context.Context, job *river.Job[number]) error {
	defer w.pending.Done()
	if w.inserts {
		check(pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "insert into done values ($1)", job.Args.N); err != nil {
				return err
			}
			_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			return err
		}))
	}
	return nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func scalar[T any](ctx context.Context, pool *pgxpool.Pool, query string) (value T) {
	check(pool.QueryRow(ctx, query).Scan(&value))
	return value
}

// drain queues the jobs, and times them from the client's start until the database has all as completed.
func drain(ctx context.Context, pool *pgxpool.Pool, inserts bool, count int) time.Duration {
	must(pool.Exec(ctx, "truncate river_job"))
	if inserts {
		must(pool.Exec(ctx, "truncate done"))
	}
	work := &worker{pool: pool, inserts: inserts}
	work.pending.Add(count)
	workers := river.NewWorkers()
	river.AddWorker(workers, work)
	client := must(river.NewClient(riverpgxv5.New(pool), &river.Config{
		FetchCooldown:     fetchCooldown,
		FetchPollInterval: fetchPollInterval,
		Logger:            slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: maxWorkers}},
		Workers:           workers,
	}))
	jobs := make([]river.InsertManyParams, count)
	for i := range jobs {
		jobs[i].Args = number{N: i + 1}
	}
	must(client.InsertManyFast(ctx, jobs))
	must(pool.Exec(ctx, "vacuum analyze river_job"))

	start := time.Now()
	check(client.Start(ctx))
	// The database is polled only once every job has been worked, and the last poll is not counted.
	work.pending.Wait()
	elapsed := time.Since(start)
	for scalar[bool](ctx, pool, unfinished) {
		time.Sleep(2 * time.Millisecond)
		elapsed = time.Since(start)
	}
	check(client.Stop(ctx))

	if found := scalar[int](ctx, pool, "select count(*) from river_job where state = 'completed'"); found != count {
		log.Fatalf("%d of %d jobs are completed", found, count)
	}
	return elapsed
}

func main() {
	time.AfterFunc(timeout, func() { log.Fatal("the jobs have stalled") })
	ctx := context.Background()
	config := must(pgxpool.ParseConfig(os.Args[1]))
	config.MaxConns = connections
	if os.Args[2] == "insert-generic" {
		// Otherwise PostgreSQL plans JobCompleteTx's statement anew for each job.
		config.ConnConfig.RuntimeParams["plan_cache_mode"] = "force_generic_plan"
	}
	pool := must(pgxpool.NewWithConfig(ctx, config))
	must(must(rivermigrate.New(riverpgxv5.New(pool), nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))

	inserts, count := os.Args[2] != "single", must(strconv.Atoi(os.Args[3]))
	drain(ctx, pool, inserts, count/10+1)
	fmt.Printf("{\"per_second\":%f}\n", float64(count)/drain(ctx, pool, inserts, count).Seconds())
}
