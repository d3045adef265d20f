package queue

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

// HostQueues returns the URLs of a deployment's per-host queues.
func (c *Client) HostQueues(ctx context.Context, deployment string) (urls []string, _ error) {
	prefix := HostQueueName(deployment, "")
	// Without MaxResults, SQS stops at 1,000 and gives no token.
	pages := sqs.NewListQueuesPaginator(c.sqs, &sqs.ListQueuesInput{QueueNamePrefix: &prefix, MaxResults: aws.Int32(1000)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, fmt.Errorf("list the queues %s*: %w", prefix, err)
		}
		for _, url := range page.QueueUrls {
			// A host's suffix is upper-case base32. Deployment "a-host" has queues with the prefix of "a" too.
			if suffix, ok := strings.CutPrefix(path.Base(url), prefix); ok && suffix == strings.ToUpper(suffix) && !strings.Contains(suffix, "-") {
				urls = append(urls, url)
			}
		}
	}
	return urls, nil
}
