package serve

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/heddle-ml/heddle/jit"
)

// An apiError is an error in OpenAI's format.
type apiError struct {
	status  int
	Message string `json:"message"`
	Type    string `json:"type"`
	Param   any    `json:"param"` // a name, or nil
	Code    string `json:"code"`
}

func (e *apiError) Error() string { return e.Message }

func refuse(status int, code, format string, args ...any) *apiError {
	e := &apiError{status: status, Message: fmt.Sprintf(format, args...), Type: "invalid_request_error", Code: code}
	if status == http.StatusTooManyRequests {
		e.Type = "rate_limit_error"
	} else if status >= http.StatusInternalServerError {
		e.Type = "server_error"
	}
	return e
}

// badParameter refuses a request for one of its parameters. The message follows the parameter's name.
func badParameter(code, name, format string, args ...any) error {
	name = fmt.Sprintf("%.100s", name)
	e := refuse(http.StatusBadRequest, code, "%s %s", name, fmt.Sprintf(format, args...))
	e.Param = name
	return e
}

// invalid refuses a parameter's value. The message says what it must be.
func invalid(name, format string, args ...any) error {
	return badParameter("invalid_value", name, "must be "+format, args...)
}

// mustBe is [invalid] unless ok.
func mustBe(ok bool, name, format string, args ...any) error {
	if ok {
		return nil
	}
	return invalid(name, format, args...)
}

// generationError hides the details of the engine's error, which may name the server's files.
func generationError(err error) *apiError {
	if errors.Is(err, jit.ErrOutOfMemory) {
		return refuse(http.StatusServiceUnavailable, "out_of_memory", "the server has no memory for this request now")
	}
	return refuse(http.StatusInternalServerError, "generation_failed", "generation failed; the server's log says why")
}

func unsupported(name string) error {
	return badParameter("unsupported_parameter", name, "is not supported, or not with this value")
}
