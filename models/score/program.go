package score

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"github.com/google/shlex"
)

const (
	defaultTimeout = time.Minute
	// exitGrace is how long a program has to exit once its input or its output has ended.
	exitGrace = time.Second
	// maxRewardLine bounds the memory that a program's output can take.
	maxRewardLine = 1 << 20
	// verify waits as long as quietRewards rewards take on average, and at least minQuiet.
	quietRewards = 4
	minQuiet     = 50 * time.Millisecond
)

var (
	errClosed  = errors.New("it has been closed")
	errSurplus = errors.New("the program printed more rewards than it was given completions")
)

// A program is a user's process that reads a line for each sample, and prints a line with its
// reward. Lines are written without waiting for the rewards of earlier ones. Its first
// fault kills it, and fails every call from then on.
type program struct {
	timeout time.Duration
	input   *os.File
	stderr  *lastLine

	lines  chan request            // to write
	alive  context.Context         // whose cause is the fault
	fail   context.CancelCauseFunc // which kills the process
	exited chan struct{}
	status error // of the process, once exited is closed

	mu       sync.Mutex
	waiting  []chan<- float64 // one for each line written and not yet answered, oldest first
	deadline *time.Timer      // for the oldest
	since    time.Time        // when it became the oldest
	answered int              // the rewards since the last verify
	spent    time.Duration    // on those
}

type request struct {
	line   []byte
	reward chan<- float64
}

func startProgram(command string, o Options) (*program, error) {
	args, err := shlex.Split(command)
	if err != nil {
		return nil, err
	} else if len(args) == 0 {
		return nil, errors.New("it names no program")
	}
	p := &program{timeout: cmp.Or(o.Timeout, defaultTimeout), stderr: &lastLine{to: o.Stderr}, lines: make(chan request), exited: make(chan struct{})}
	p.alive, p.fail = context.WithCancelCause(context.Background())
	p.deadline = time.AfterFunc(p.timeout, func() {
		p.fail(fmt.Errorf("the program gave no reward in %v; it must flush each line, and --score-timeout gives it longer", p.timeout))
	})
	p.deadline.Stop()

	cmd := exec.CommandContext(p.alive, args[0], args[1:]...)
	output, printed := io.Pipe()
	cmd.Env = append(os.Environ(), "PYTHONUNBUFFERED=1") // Python otherwise holds back what it prints to a pipe
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = printed, p.stderr, exitGrace
	stdin, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	cmd.Stdin, p.input = stdin, input
	started := make(chan error)
	go p.run(cmd, printed, started)
	if err := <-started; err != nil {
		p.fail(err)
		return nil, errors.Join(err, input.Close())
	}
	go p.write()
	go p.read(output)
	return p, nil
}

// run starts the process and waits for it.
func (p *program) run(cmd *exec.Cmd, printed io.Closer, started chan<- error) {
	runtime.LockOSThread() // on Linux the process is killed when the thread that started it ends
	defer runtime.UnlockOSThread()
	isolate(cmd)
	err := cmd.Start()
	started <- err
	if err != nil {
		return
	}
	p.status = cmd.Wait()
	_ = cmd.Cancel() // for the processes that it has left behind, if there are any
	close(p.exited)
	_ = printed.Close() // which cannot fail
}

func (p *program) write() {
	defer p.input.Close()
	for {
		select {
		case <-p.alive.Done():
			return
		case r := <-p.lines:
			p.mu.Lock()
			p.waiting = append(p.waiting, r.reward)
			if len(p.waiting) == 1 {
				p.startClock()
			}
			p.mu.Unlock()
			_, _ = p.input.Write(r.line) // if it fails, the program's exit or the deadline says why
		}
	}
}

func (p *program) read(output io.ReadCloser) {
	defer output.Close()
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, maxRewardLine)
	for lines.Scan() {
		if err := p.deliver(lines.Bytes()); err != nil {
			p.fail(err)
			return
		}
	}
	if lines.Err() != nil {
		p.fail(errors.New("the program printed a line of more than 1 MiB"))
		return
	}
	err := errors.New("the program ended before it had given every reward")
	if p.status != nil && !errors.Is(p.status, exec.ErrWaitDelay) {
		err = fmt.Errorf("%w (%w)", err, p.status)
	}
	if last := p.stderr.String(); last != "" {
		err = fmt.Errorf("%w, and its last message was %q", err, last)
	}
	p.fail(err)
}

// deliver gives a line's reward to the oldest request.
func (p *program) deliver(line []byte) error {
	if len(bytes.TrimSpace(line)) == 0 {
		return nil
	}
	reward, err := parseReward(line)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 {
		return errSurplus
	}
	p.waiting[0] <- reward
	p.waiting = p.waiting[1:]
	p.answered, p.spent = p.answered+1, p.spent+time.Since(p.since)
	p.deadline.Stop()
	if len(p.waiting) > 0 {
		p.startClock()
	}
	return nil
}

// startClock begins to time the oldest request. The caller holds p.mu.
func (p *program) startClock() {
	p.since = time.Now()
	p.deadline.Reset(p.timeout)
}

// verify listens for a reward too many. Lines carry no ids, so after an extra one each reward goes to
// the wrong sample, and that shows only when the program prints the last sample's, which nobody awaits.
func (p *program) verify(ctx context.Context) error {
	p.mu.Lock()
	answered, spent := p.answered, p.spent
	p.answered, p.spent = 0, 0
	p.mu.Unlock()
	if answered > 0 {
		select {
		case <-time.After(max(min(quietRewards*spent/time.Duration(answered), p.timeout), minQuiet)):
		case <-p.alive.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if errors.Is(context.Cause(p.alive), errSurplus) { // other faults shift nothing, and fail the next call
		return errSurplus
	}
	return nil
}

// parseReward returns a line's reward, or NaN if that is null.
func parseReward(line []byte) (float64, error) {
	var answer struct {
		Reward json.RawMessage `json:"reward"`
	}
	reward := math.NaN() // which null leaves as it is
	if json.Unmarshal(line, &answer) != nil || json.Unmarshal(answer.Reward, &reward) != nil {
		return 0, fmt.Errorf(`the program printed %.100q, and not a line such as {"reward": 0.5}; anything else belongs on its standard error`, line)
	}
	return reward, nil
}

// scoreOf returns a parsed reward as a [Scorer] does.
func scoreOf(reward float64) (float64, error) {
	if math.IsNaN(reward) {
		return 0, ErrNotApplicable
	}
	return reward, nil
}

func (p *program) Score(ctx context.Context, s Sample) (float64, error) {
	var prompt any = s.Prompt.Messages
	if s.Prompt.Text != "" {
		prompt = s.Prompt.Text
	}
	line, err := json.Marshal(struct {
		Prompt     any             `json:"prompt"`
		Completion string          `json:"completion"`
		Row        json.RawMessage `json:"row"`
	}{prompt, s.Completion, s.Prompt.Row})
	if err != nil {
		return 0, err
	}
	line = append(line, '\n')
	reward := make(chan float64, 1)
	for lines := p.lines; ; {
		select {
		case lines <- request{line, reward}:
			lines = nil
		case r := <-reward:
			return scoreOf(r)
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-p.alive.Done():
			if len(reward) > 0 { // it came before the fault
				return scoreOf(<-reward)
			}
			<-p.exited
			return 0, context.Cause(p.alive)
		}
	}
}

// close ends the program's input, and kills it unless it then exits by itself.
func (p *program) close() {
	_ = p.input.Close() // the writer may have closed it
	select {
	case <-p.exited:
	case <-time.After(exitGrace):
	}
	p.fail(errClosed)
	p.deadline.Stop()
	<-p.exited
}

// lastLine passes on what is written to it, and remembers the last line, where an error usually is.
type lastLine struct {
	to   io.Writer // or nil
	tail []byte
}

func (l *lastLine) Write(p []byte) (int, error) {
	const keep = 300
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(0, len(l.tail)-keep):]
	if l.to != nil {
		_, _ = l.to.Write(p) // a full disk under the log should not stop the program
	}
	return len(p), nil
}

func (l *lastLine) String() string {
	text := bytes.TrimSpace(l.tail)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}
