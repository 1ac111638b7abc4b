//go:build !linux

package mpi

import (
	"errors"
	"time"
)

func open(string) (*library, error) { return nil, errors.New("heddle does so only on Linux") }

func sleep(d time.Duration) { time.Sleep(d) }

func keepSignals() (restore func()) { return func() {} }
