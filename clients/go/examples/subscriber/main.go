// Subscriber follows a ledger, checks its hash chains, and prints each record's header on a line.
//
// It resumes from its saved position after either side restarts. No record is skipped, and those
// printed just before a crash may be printed again. It exits with 1 when a chain is broken, and
// with 2 when it cannot go on for another reason.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "statelatch/v1"
)

const pause = 500 * time.Millisecond

// watch reads one stream to its end, from the saved position.
func watch(ctx context.Context, audit pb.AuditServiceClient, path string) error {
	at, err := load(path)
	if err != nil {
		return err
	}
	// A filter would leave gaps, which nobody could tell from records that were removed.
	stream, err := audit.WatchRecords(ctx, &pb.WatchRecordsRequest{Cursor: at.Cursor})
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if len(response.Records) == 0 {
			continue
		}
		for _, record := range response.Records {
			if err := at.advance(record); err != nil {
				return err
			}
		}
		for _, record := range response.Records {
			// Your own handling goes here, before the save.
			if _, err := fmt.Printf("%s\n", record.Header); err != nil {
				return err
			}
		}
		at.Cursor = response.Cursor
		if err := at.save(path); err != nil {
			return err
		}
	}
}

// follow watches again whenever the sidecar goes away.
func follow(ctx context.Context, audit pb.AuditServiceClient, path string) error {
	for {
		err := watch(ctx, audit, path)
		code := status.Code(err)
		switch {
		case ctx.Err() != nil && code == codes.Canceled:
			return nil
		case code == codes.FailedPrecondition: // LEDGER_DIVERGED
			return fmt.Errorf("%w: %s", errBroken, status.Convert(err).Message())
		case code != codes.Unavailable && code != codes.Canceled && err != io.EOF:
			return err
		}
		log.Print("waiting for the sidecar: ", err)
		time.Sleep(pause)
	}
}

func run(address, tokenFile, path string) error {
	token, err := os.ReadFile(tokenFile)
	if err != nil {
		return fmt.Errorf("-token-file must name a token with the auditor role: %w", err)
	}
	// By default gRPC waits up to two minutes before it dials a restarted sidecar.
	redial := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 20 * time.Second}
	redial.Backoff.BaseDelay, redial.Backoff.MaxDelay = pause, pause
	connection, err := grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), // An HTTP proxy must not carry the token.
		grpc.WithConnectParams(redial),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second}))
	if err != nil {
		return err
	}
	defer connection.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	bearer := "Bearer " + strings.TrimSpace(string(token))
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", bearer)
	return follow(ctx, pb.NewAuditServiceClient(connection), path)
}

func main() {
	address := flag.String("sidecar", cmp.Or(os.Getenv("STATELATCH_SIDECAR"), "127.0.0.1:7433"),
		"the sidecar's HOST:PORT or unix:PATH")
	tokenFile := flag.String("token-file", os.Getenv("STATELATCH_TOKEN_FILE"),
		"a file that holds a token with the auditor role")
	path := flag.String("position", "position.json", "where to keep the cursor and each chain's last hash")
	flag.Parse()

	if err := run(*address, *tokenFile, *path); err != nil {
		log.Print(err)
		if errors.Is(err, errBroken) {
			os.Exit(1)
		}
		os.Exit(2)
	}
}
