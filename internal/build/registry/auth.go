package registry

import (
	"cmp"
	"context"
	"errors"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	"github.com/aws/smithy-go"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"sandbar/internal/sandbox"
)

var (
	ecrRegistry = regexp.MustCompile(`^[0-9]{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?$`)
	awsRegion   = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]+)+-[0-9]$`)
)

func (c Client) authenticator(ctx context.Context, repository name.Repository, login *sandbox.RegistryLogin) (authn.Authenticator, error) {
	cloud := c.AWS.Copy()
	cloud.Region = ""
	if parts := ecrRegistry.FindStringSubmatch(repository.RegistryStr()); parts != nil {
		cloud.Region = parts[1]
	}
	switch {
	case login != nil && login.AWSAccessKeyID != "":
		cloud.Region = cmp.Or(cloud.Region, login.AWSRegion)
		cloud.Credentials = credentials.NewStaticCredentialsProvider(login.AWSAccessKeyID, login.AWSSecretAccessKey, login.AWSSessionToken)
	case login != nil:
		return &authn.Basic{Username: login.Username, Password: login.Password}, nil
	// The hosts' token goes to no server but ECR's.
	case cloud.Region == "" || !within(fullName(repository), c.Policy.HostRole):
		return authn.Anonymous, nil
	}
	if !awsRegion.MatchString(cloud.Region) {
		return nil, refuse("%.40q is not an AWS region", cloud.Region)
	}
	reply, err := ecr.NewFromConfig(cloud).GetAuthorizationToken(ctx, &ecr.GetAuthorizationTokenInput{})
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return nil, refuse("ECR refused the AWS credentials: %s", refusal.ErrorCode())
	}
	if err != nil || len(reply.AuthorizationData) == 0 || reply.AuthorizationData[0].AuthorizationToken == nil {
		return nil, errors.Join(refuse("ECR in %s gave no token", cloud.Region), err)
	}
	return authn.FromConfig(authn.AuthConfig{Auth: *reply.AuthorizationData[0].AuthorizationToken}), nil
}
