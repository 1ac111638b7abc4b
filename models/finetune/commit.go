package finetune

import (
	"errors"
	"time"
)

// diskPatience is how long training waits for files to reach the disk before it goes on.
const diskPatience = time.Second

// commits are the second halves of saves. Training must stand still while the weights are
// copied into files, but not while the system writes those to the disk and they are renamed.
type commits []chan error

func (c *commits) start(commit func() error) {
	done := make(chan error, 1)
	go func() { done <- commit() }()
	*c = append(*c, done)
}

// wait returns the errors of the commits that end before timeout fires. A nil timeout waits for all.
func (c *commits) wait(timeout <-chan time.Time) (err error) {
	for len(*c) > 0 {
		select {
		case failed := <-(*c)[0]:
			err, *c = errors.Join(err, failed), (*c)[1:]
		case <-timeout:
			return err
		}
	}
	return err
}
