package mcp

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // These three are the formats that models take.
	_ "image/jpeg"
	_ "image/png"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// keptAtEachEnd is how much of the start of an output is kept, and of its end.
	keptAtEachEnd = 8 << 10
	maxImageBytes = 3 << 20
	maxImageSide  = 8000
)

// excerpt is a writer that keeps the start and the end of any amount of output.
type excerpt struct {
	head, tail []byte
	total      int64
}

func (e *excerpt) Write(data []byte) (int, error) {
	e.total += int64(len(data))
	room := min(keptAtEachEnd-len(e.head), len(data))
	e.head = append(e.head, data[:room]...)
	e.tail = append(e.tail, data[max(room, len(data)-keptAtEachEnd):]...)
	e.tail = e.tail[max(0, len(e.tail)-keptAtEachEnd):]
	return len(data), nil
}

func (e *excerpt) add(text string) { _, _ = e.Write([]byte(text)) }

func (e *excerpt) String() string {
	text := string(e.head) + string(e.tail)
	if int64(len(text)) < e.total {
		head, tail := withoutLastPartialRune(e.head), withoutFirstPartialRune(e.tail)
		text = fmt.Sprintf("%s\n[... %d of %d bytes cut here; to see them, write the output to a file and read that ...]\n%s",
			head, e.total-int64(len(head)+len(tail)), e.total, tail)
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

func clip(text string) string {
	var e excerpt
	e.add(text)
	return e.String()
}

func withoutLastPartialRune(data []byte) []byte {
	for i := len(data) - 1; i >= max(0, len(data)-utf8.UTFMax); i-- {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			return data[:i]
		}
	}
	return data
}

func withoutFirstPartialRune(data []byte) []byte {
	for skipped := 1; skipped < utf8.UTFMax && len(data) > 0 && !utf8.RuneStart(data[0]); skipped++ {
		data = data[1:]
	}
	return data
}

// report is a result's text, in labelled sections.
type report struct{ strings.Builder }

func (r *report) section(label string, content *excerpt) {
	if content.total > 0 {
		fmt.Fprintf(r, "--- %s ---\n%s\n", label, strings.TrimSuffix(content.String(), "\n"))
	}
}

// imageContent refuses what a model's API would, since there a bad image fails the whole conversation.
func imageContent(data []byte) (*sdk.ImageContent, error) {
	if len(data) > maxImageBytes {
		return nil, fmt.Errorf("the image is over %d MiB; save a smaller copy", maxImageBytes>>20)
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return nil, errors.New("the image is damaged")
	}
	if max(config.Width, config.Height) > maxImageSide {
		return nil, fmt.Errorf("the image is %d by %d pixels; save a copy of at most %d a side", config.Width, config.Height, maxImageSide)
	}
	return &sdk.ImageContent{Data: data, MIMEType: "image/" + format}, nil
}
